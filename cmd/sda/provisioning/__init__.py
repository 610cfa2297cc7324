"""Setting up a database, a broker and storage that somebody else runs."""
