"""The broker's topology."""
