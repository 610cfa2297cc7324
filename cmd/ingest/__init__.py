"""Splits an upload into its header and body, and archives them."""
