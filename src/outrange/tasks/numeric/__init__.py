"""Forecasting families of number sequences."""
