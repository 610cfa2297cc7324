"""What every daemon has in common: consuming, publishing, health and shutdown."""
