"""Intervals and tests: whether what the metrics show exceeds chance."""
