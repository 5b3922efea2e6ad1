"""Errors that a user can act on. The CLI prints them without a traceback."""


class PenwatchError(Exception):
    """An operation failed. The message names the cause and the remedy."""

    exit_code = 1


class SettingsError(PenwatchError):
    """A user-supplied argument, setting or file is invalid."""

    exit_code = 2


class StorageError(PenwatchError):
    """A storage request failed. It is never recorded as unreadable footage in `coverage`."""
