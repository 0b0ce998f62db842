"""A user's own dataset."""
