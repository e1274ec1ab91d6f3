"""Densities and transforms fitted to weighted points."""
