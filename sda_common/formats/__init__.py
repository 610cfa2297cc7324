"""What a file's plaintext says of itself: its format, and whether it is whole. verify and `sda upload` look."""
