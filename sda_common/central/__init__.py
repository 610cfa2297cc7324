"""Central EGA's messages, and the order in which they take effect."""
