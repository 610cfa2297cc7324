"""What the local node's SFTP server needs: a host key, and a file that tells clients of it."""

import asyncssh

from sda.local.home import HOST, Home
from sda.output_file import write_private


def prepare(home: Home) -> dict[str, str]:
    """Returns the settings."""
    path, port = home.path / "sftp_host_key", home.port("inbox-sftp")
    if not path.exists():
        write_private(path, asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode())
    public = asyncssh.read_private_key(path).export_public_key().decode()
    write_private(home.path / "known_hosts", f"[{HOST}]:{port} {public}")
    return {"SDA_SFTP_PORT": str(port), "SDA_SFTP_ADDRESS": f"{HOST}:{port}"}
