"""Records accession IDs, makes the second copy, and marks files ready."""
