"""Validation of arguments, and calls to user-supplied functions."""
