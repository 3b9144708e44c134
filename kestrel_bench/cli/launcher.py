"""The `kestrel-bench` command: runs bench.py, a study, or a user's script."""

import pkgutil
import runpy
import sys
from pathlib import Path

from kestrel_bench.suites.built_in import CHECKOUT, MAIN_SCRIPT


def launch() -> None:
    sys.path.insert(0, str(CHECKOUT))
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    studies = {module.name for module in pkgutil.iter_modules([str(CHECKOUT / "studies")])}
    if first in studies - {"shared"}:
        del sys.argv[1]
        runpy.run_module(f"studies.{first}", run_name="__main__", alter_sys=True)
        return
    script = MAIN_SCRIPT
    if first.endswith(".py") and not first.startswith("-"):
        script = Path(sys.argv.pop(1))
        if not script.is_file():
            print(f"error: there is no script {first!r}; check its path", file=sys.stderr)
            sys.exit(2)
        sys.path.insert(0, str(script.resolve().parent))  # as `python my.py` does
    runpy.run_path(str(script), run_name="__main__")
