"""Forecasts with intervals, for numbers that follow no known rule."""
