"""Fetches files from partners into the inbox."""
