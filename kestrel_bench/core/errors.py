"""Whose fault it was: the user's input, the server, or the model."""

from typing import Any

LONGEST_WAIT = 300  # seconds in all that a call waits at its server's request


class UsageError(Exception):
    """A wrong call or input. The message is one line with the cause and the fix; exit code 2."""


class CallFailed(Exception):
    """A call gave no usable reply. It may have cost tokens all the same.

    `usage` is the server's own count, if it sent one. Without it, `may_be_billed` says that the
    model may have been at work, as after a time-out, and a budget then assumes the worst.
    """

    usage: dict[str, Any] | None = None
    may_be_billed = False


class ServerError(CallFailed):
    """A call failed and the model is not to blame, so the episode is not scored.

    `retry` says that the same request may succeed later. `gone` says that no request can succeed
    while this lasts (nothing listens, the key is refused), so the run should stop. `wait` is the
    seconds for which the server asked to be left alone.
    """

    def __init__(
        self, message: str, retry: bool = False, gone: bool = False, wait: float = 0.0
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.gone = gone
        self.wait = wait


class ModelFault(CallFailed):
    """The server gave no reply because of what the model wrote or was sent. This is scored.

    `ending` is `context_overflow`, `cut_off`, `bad_output` or `refused`.
    """

    def __init__(self, ending: str, message: str) -> None:
        super().__init__(ending, message)
        self.ending = ending
        self.message = message


class Paused(Exception):
    """The budget holds a call back. Its episode is unfinished, and can go on later."""

    def __str__(self) -> str:
        return "the budget does not cover another call"


def model_changed(first: str, now: str) -> ServerError:
    return ServerError(
        f"the server answered as {first!r} and now as {now!r}; "
        "serve the first again, or start another run with --name",
        gone=True,
    )
