"""Where the suites that ship with the project are."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them as data. An editable install leaves them in the checkout.
CHECKOUT = _PACKAGE / "checkout" if (_PACKAGE / "checkout").is_dir() else _PACKAGE.parent
MAIN_SCRIPT = CHECKOUT / "bench.py"
SHIPPED = {"built-in": CHECKOUT} | {n: CHECKOUT / "examples" / n for n in ("easy", "handbook")}
AUTO = Path("auto")  # stands for a suite that is chosen once the model is known


def find_suite(name: str) -> Path:
    """The folder of this name if there is one, and else the shipped suite."""
    path = Path(name).expanduser()
    return path if path.is_dir() else SHIPPED.get(name, path)


def location_of(suite: Path, run: Path) -> str:
    """For run.json: a shipped suite's name, or a path from the run's folder."""
    names = [name for name, folder in SHIPPED.items() if folder == suite.resolve()]
    return names[0] if names else Path(os.path.relpath(suite.resolve(), run.resolve())).as_posix()


def suite_at(location: str, run: Path) -> Path:
    """The folder that `location_of` named."""
    return SHIPPED.get(location) or (run.resolve() / location).resolve()


def built_in_suite(script: str) -> Path:
    """The script's folder if it holds questions, else the installed suite's.

    It also makes `calculator` and `shops` importable, preferring any copies beside the script.
    """
    beside = Path(script).resolve().parent
    sys.path += [str(folder) for folder in (beside, CHECKOUT) if str(folder) not in sys.path]
    names = {path.name.lower() for path in beside.iterdir()}
    return beside if names & {"questions.jsonl", "questions.csv", "questions.xlsx"} else CHECKOUT
