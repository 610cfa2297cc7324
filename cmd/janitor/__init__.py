"""Timed work that the database's state calls for: driving files again, fixity, catalogs and cleaning up."""
