"""Metrics by split, baselines and verdicts."""
