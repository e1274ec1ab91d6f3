"""The importance sampling stage."""
