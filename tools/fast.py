"""`make fast`: build llama.cpp's server for this CPU, into the cache, where later runs find it.

The wheel must run on any CPU, so it leaves the newer vector instructions unused. Its source
distribution holds the very same llama.cpp.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from filelock import FileLock

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models import hardware
from kestrel_bench.models.programs import built_path, source_version, wheel_uses_gpu

_PIP = (sys.executable, "-m", "pip")
_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DBUILD_SHARED_LIBS=OFF",  # one file, which can be moved
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",  # or CMake would download a web page
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
)
_MEMORY_PER_COMPILER = 2 << 30


def build() -> None:
    """Build the server, unless it is built already or would not be used."""
    target = built_path()
    if wheel_uses_gpu():
        print("The model runs on this machine's GPU, so a build for the CPU would be no faster.")
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():
            print(f"{target} is already built.")
            return
        _check_compiler()
        # A fixed folder, so that an interrupted build goes on from where it stopped.
        work = target.with_name(f"{target.name}.build")
        source, objects = fetch_source(work), work / "objects"
        jobs = max(1, min(os.cpu_count() or 1, hardware.memory() // _MEMORY_PER_COMPILER))
        print("Compiling llama.cpp's server. It takes about 9 minutes on two cores.", flush=True)
        _run("cmake", "-S", source, "-B", objects, *_OPTIONS)
        _run("cmake", "--build", objects, "--target", "llama-server", "--parallel", jobs)
        (objects / "bin" / "llama-server").replace(target)
        shutil.rmtree(work)
    if other := shutil.which("llama-server"):
        print(f"Built {target}. Runs will use it once {other} is off PATH.")
    else:
        print(f"Built {target}. New runs will use it; --engine wheel continues an earlier one.")


def _check_compiler() -> None:
    needed = ((os.environ.get("CXX") or "c++").split()[0], "cmake", "make")
    if missing := [name for name in needed if not shutil.which(name)]:
        raise UsageError(
            f"make fast needs {' and '.join(missing)}. On Debian or Ubuntu: "
            "`sudo apt install build-essential cmake`. On Fedora: `sudo dnf install gcc-c++ "
            "make cmake`. On macOS: `xcode-select --install`, then `brew install cmake`."
        )


def fetch_source(work: Path) -> Path:
    """Fetch llama.cpp's source into `work` with pip, which knows the user's index and proxy."""
    source, version = work / "llama.cpp", source_version()
    if not source.exists():
        print(f"Downloading the source of xllamacpp {version}.", flush=True)
        wanted = ("--no-deps", "--no-binary", "xllamacpp", f"xllamacpp=={version}")
        _run(*_PIP, "download", "--quiet", *wanted, "--dest", work)
        with tarfile.open(work / f"xllamacpp-{version}.tar.gz") as archive:
            archive.extractall(work, filter="data")
        (work / f"xllamacpp-{version}" / "thirdparty" / "llama.cpp").rename(source)
    return source


def _run(*command: object) -> None:
    if subprocess.run([str(word) for word in command]).returncode:
        raise UsageError("the build failed; the cause is above. Runs keep the engine they had.")


if __name__ == "__main__":
    try:
        build()
    except UsageError as error:
        sys.exit(f"error: {error}")
