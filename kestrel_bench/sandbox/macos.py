"""The macOS sandbox, `sandbox-exec`. It is untested, and is used only if it passes the probe."""

import json
import sys
from pathlib import Path

# The last rule that matches wins.
_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow signal (target children))
(allow file-read* (literal "/") (literal "/dev/urandom") {readable})
(deny file-read-data (regex #"/site-packages(/|$)"))
(allow file-read-data (subpath {worker}))
(allow file-read* file-write-data (literal "/dev/null"))
(allow file-read* file-write-data file-write-create file-write-unlink (subpath {folder}))
"""
_SYSTEM = ("/usr/lib", "/System/Library", "/System/Volumes/Preboot", "/private/var/db/dyld")
_HOMEBREW = ("/opt/homebrew/Cellar", "/usr/local/Cellar")


def python(folder: Path, worker: Path) -> list[str]:
    """A command that starts Python, able to read itself and `worker` and to write in `folder`."""
    prefix = Path(sys.base_prefix).resolve()
    own = [str(prefix / part) for part in ("bin", "lib", "Python", "Python3", "Resources")]
    profile = _PROFILE.format(
        readable=" ".join(f"(subpath {_quoted(path)})" for path in (*_SYSTEM, *_HOMEBREW, *own)),
        worker=_quoted(worker.parent),
        folder=_quoted(folder),
    )
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    return ["/usr/bin/sandbox-exec", "-p", profile, str(executable)]


def _quoted(path: str | Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
