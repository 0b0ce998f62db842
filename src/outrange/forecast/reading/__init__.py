"""Reads sequences from typed numbers and files, as people write them. Start at `sources.py`."""
