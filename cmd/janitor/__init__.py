"""Timed work that the database's state calls for: overdue accessions, fixity, moves, catalogs and cleaning up."""
