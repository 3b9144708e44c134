"""Messages and the progress bar, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kestrel_bench.core.text import plain

_LINE_SECONDS = 30  # between updates when they go to a file


def say(message: str) -> None:
    start = "\r\x1b[K" if sys.stderr.isatty() else ""  # over the bar, which then draws itself again
    print(start + plain(message), file=sys.stderr, flush=True)


@contextmanager
def progress(total: int, noun: str = "episodes") -> Iterator[Callable[[int, str], None]]:
    """Gives `show(finished, activity)`. Its clock moves during a long call too."""
    from tqdm import tqdm

    live, start = sys.stderr.isatty(), time.monotonic()
    shown = 0.0 if live else start
    layout = "{n_fmt}/{total_fmt} " + noun + " |{bar}| {elapsed}, {remaining} left{postfix}"
    with tqdm(total=total, disable=not live, bar_format=layout, smoothing=0, leave=False) as bar:

        def show(finished: int, activity: str) -> None:
            nonlocal shown
            if (now := time.monotonic()) - shown < (0.2 if live else _LINE_SECONDS):
                return
            shown = now
            if live:
                bar.n = finished
                bar.set_postfix_str(plain(activity))
            else:
                line = layout.replace("|{bar}|", "in")
                say(
                    tqdm.format_meter(finished, total, now - start, bar_format=line)
                    + f", {activity}"
                )

        yield show
