"""The error of a local command."""


class LocalError(Exception):
    """Its text is for the person at the terminal: the cause, and where there is one, the next step."""
