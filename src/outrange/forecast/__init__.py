"""Continues a user's numbers. Start at `api.py`."""
