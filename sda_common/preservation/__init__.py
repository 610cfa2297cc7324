"""Keeping bodies: the storages that hold them, their recorded copies, and the one rule for deleting."""
