"""Records accession IDs and marks files ready."""
