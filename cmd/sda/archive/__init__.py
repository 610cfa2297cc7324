"""What commands do to the archive: audit, check, export, erase, restore, and rotate keys."""
