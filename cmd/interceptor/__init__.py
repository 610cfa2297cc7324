"""Journals, validates and routes what Central EGA sends."""
