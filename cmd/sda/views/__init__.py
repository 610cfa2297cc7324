"""How the commands' results look on a terminal."""
