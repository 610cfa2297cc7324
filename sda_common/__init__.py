"""What two or more of the node's programs use."""
