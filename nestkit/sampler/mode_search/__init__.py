"""The search for modes that the live points lost."""
