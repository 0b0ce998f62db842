"""A user's numbers to a forecast."""
