"""The error that is the user's to fix."""


class InputError(ValueError):
    """The data or the settings are wrong. The message names the file, line or key, and the remedy."""
