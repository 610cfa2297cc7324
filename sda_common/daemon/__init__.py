"""What every daemon has in common: its start, its health endpoints and its orderly end."""
