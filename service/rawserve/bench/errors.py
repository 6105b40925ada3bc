"""Why a run cannot be made."""


class BenchError(Exception):
    """Its message is one line, for the user."""
