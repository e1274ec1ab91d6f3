"""Estimates, posteriors and their text formats."""
