"""Notices uploads, renames and removals, and announces them."""
