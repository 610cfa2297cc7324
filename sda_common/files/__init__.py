"""A file's row, the changes that can be made to it, and which file a message means."""
