"""The built-in inspectors. Each looks only at a file's two ends, so they cost the same whatever its size."""
