"""Whose fault it was: the user's input, the server, or the model."""

from __future__ import annotations


class UsageError(Exception):
    """A wrong call or input. The message is one line with the cause and the fix; exit code 2."""


class ServerError(Exception):
    """A call failed and the model is not to blame, so the episode is not scored.

    `retry` says that the same request may succeed later. `gone` says that no request can succeed
    while this lasts (nothing listens, the key is refused), so the run should stop.
    """

    def __init__(self, message: str, retry: bool = False, gone: bool = False) -> None:
        super().__init__(message)
        self.retry = retry
        self.gone = gone


class ModelFault(Exception):
    """The server gave no reply because of what the model wrote or was sent. This is scored.

    `ending` is `context_overflow`, `bad_output` or `refused`.
    """

    def __init__(self, ending: str, message: str) -> None:
        super().__init__(ending, message)
        self.ending = ending
        self.message = message
