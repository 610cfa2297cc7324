"""Tells subscribers of outcomes, by webhook or e-mail."""
