"""The errors that nestkit raises."""


class NestkitError(Exception):
    """Something is wrong with a model, a file or an option."""
