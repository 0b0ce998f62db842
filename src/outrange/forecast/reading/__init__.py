"""Typed numbers and files, as people write them, to sequences."""
