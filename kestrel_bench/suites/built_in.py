"""Where the built-in suite, its calculator and the shops are."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them as data. An editable install leaves them in the checkout.
CHECKOUT = _PACKAGE / "checkout" if (_PACKAGE / "checkout").is_dir() else _PACKAGE.parent


def built_in_suite(script: str) -> Path:
    """The script's folder if it holds questions, else the installed suite's.

    It also makes `calculator` and `shops` importable, and those beside the script win too.
    """
    beside = Path(script).resolve().parent
    sys.path += [str(folder) for folder in (beside, CHECKOUT) if str(folder) not in sys.path]
    names = {path.name.lower() for path in beside.iterdir()}
    return beside if names & {"questions.jsonl", "questions.csv", "questions.xlsx"} else CHECKOUT
