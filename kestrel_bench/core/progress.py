"""Messages and the progress bar, on standard error."""

import math
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kestrel_bench.core.text import plain

_LINE_SECONDS = 15  # between updates when they go to a file


def say(message: str) -> None:
    start = "\r\x1b[K" if sys.stderr.isatty() else ""  # over the bar, which then draws itself again
    print(start + plain(message), file=sys.stderr, flush=True)


def typed_program() -> str:
    """How the user started this program, for a message that gives their next command."""
    python, *typed = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1] or ["python"]
    if typed and Path(typed[0]).stem == "kestrel-bench":
        return (
            "kestrel-bench" if shutil.which("kestrel-bench") == typed[0] else shlex.quote(typed[0])
        )
    return shlex.join([python, *typed])


@contextmanager
def progress(total: int, noun: str = "episodes") -> Iterator[Callable[..., None]]:
    """Gives `show(finished, activity, most_seconds)`; the last caps the time that is left.

    A terminal gets one line that redraws itself, and a file gets a plain line now and then.
    """
    from tqdm import tqdm

    live, start = sys.stderr.isatty(), time.monotonic()
    shown = -math.inf if live else start - _LINE_SECONDS + 1
    with tqdm(disable=not live, bar_format="{desc}", dynamic_ncols=True, leave=False) as bar:

        def show(finished: int, activity: str, most_seconds: float = math.inf) -> None:
            nonlocal shown
            if (now := time.monotonic()) - shown < (0.2 if live else _LINE_SECONDS):
                return
            shown, elapsed = now, now - start
            left = min(elapsed * (total / finished - 1) if finished else math.inf, most_seconds)
            line = f"{finished}/{total} {noun} in {tqdm.format_interval(elapsed)}"
            line += f", {tqdm.format_interval(left)} left" if left < math.inf else ""
            if live:
                bar.set_description_str(plain(f"{line} | {activity}"))
            else:
                say(f"{line} | {activity}")

        yield show
