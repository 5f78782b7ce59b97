"""Why a run never starts."""


class CannotStart(Exception):
    """Its text becomes the note of the job's result."""
