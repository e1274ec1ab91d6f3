"""The nested sampling stage."""
