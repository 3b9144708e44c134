"""The `kestrel-bench` command: runs bench.py, a study, or a user's script, by path."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path


def launch() -> None:
    package = Path(__file__).resolve().parent
    root = package / "_checkout"
    if not (root / "bench.py").is_file():  # an editable install
        root = package.parent
    sys.path.insert(0, str(root))
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    studies = [path.stem for path in root.glob("studies/[!_]*.py")]
    if first in studies:
        script = root / "studies" / f"{first}.py"
    elif first.endswith(".py") and not first.startswith("-"):
        script = Path(first)
        if not script.is_file():
            print(f"error: there is no script {first!r}; check its path", file=sys.stderr)
            sys.exit(2)
        sys.path.insert(0, str(script.resolve().parent))  # as `python my.py` does
    else:
        script, first = root / "bench.py", ""
    if first:
        del sys.argv[1]
    runpy.run_path(str(script), run_name="__main__")
