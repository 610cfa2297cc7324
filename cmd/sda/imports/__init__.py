"""Taking over another system's archive where it lies."""
