"""The SFTP server in front of a POSIX inbox."""
