"""Readers of the files that users bring: tables, predictions, TOML and plain text."""
