"""The dashboard's pages and forms."""
