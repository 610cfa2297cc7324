"""Keeps the datasets, and clears their files from the inbox."""
