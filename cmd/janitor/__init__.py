"""Timed work that the database's state calls for: driving files again, and cleaning up."""
