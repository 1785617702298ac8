"""Draws findings for people and for tools. Each format is imported only when it is asked for."""


class ReportError(Exception):
    """A report cannot be read or written. The message is for the user, and names the cause."""
