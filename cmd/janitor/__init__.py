"""Timed work that the database's state calls for: overdue accessions, fixity, catalogs and cleaning up."""
