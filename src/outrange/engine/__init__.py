"""Trains and checks a model. Start at `train` in loop.py, and at `take_step` in steps.py."""
