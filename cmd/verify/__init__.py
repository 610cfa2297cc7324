"""Proves that an archived body decrypts, and asks for its accession ID."""
