"""The sda command."""
