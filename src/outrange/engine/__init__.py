"""Batching, the one training loop, and decoding."""
