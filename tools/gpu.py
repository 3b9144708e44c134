"""`make`'s last step: on a machine with a GPU, swap the CPU wheel for its makers' build.

It never fails the set-up, since the CPU wheel still runs. It says what it did, or the fix.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models import hardware
from kestrel_bench.models.programs import find_program, wheel_program

_INDEX = "https://xorbitsai.github.io/xllamacpp/whl/"


def build_for(gpu: hardware.Gpu) -> str:
    """The build that the installed driver can run. Vulkan's runs on any that has Vulkan."""
    if gpu.name == "AMD":
        with suppress(OSError):
            version = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), ".info", "version").read_text()
            return {"7": "rocm-7.2.4", "6": "rocm-6.4.1"}.get(version.partition(".")[0], "vulkan")
        return "vulkan"
    listed = subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout
    cuda = re.search(r"CUDA[\w ]* Version: *(\d+)\.(\d+)", listed)
    # The CUDA 12.8 build covers more cards than the 13.2 one, and newer drivers run it too.
    return "vulkan" if cuda and (int(cuda[1]), int(cuda[2])) < (12, 8) else "cu128"


def install() -> None:
    """Install the wheel's build for this machine's GPU, if one is needed."""
    program = find_program()  # where there is no engine at all, this says what to do
    gpus = [gpu for gpu in hardware.gpus() if gpu.name != "Apple silicon"]  # its wheel has Metal
    if not gpus or program.has_gpu():
        return
    if not program.build:
        print("The llama-server on PATH can't use the GPU: replace it, or take it off PATH.")
        return
    program = wheel_program()
    build = build_for(gpus[0])
    print(f"Installing xllamacpp's {build} build for the {gpus[0].name} GPU.", flush=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--force-reinstall", "--no-deps"]
    pip += ["--only-binary", ":all:"]
    release = metadata.version("xllamacpp").partition("+")[0]
    theirs = ["--retries", "1", "--index-url", _INDEX + build]
    if subprocess.run([*pip, *theirs, "xllamacpp"]).returncode:
        problem = "could not be installed; check the network"
    elif program.has_gpu():
        return
    else:
        subprocess.run([*pip, f"xllamacpp=={release}"])  # this one may not run at all
        problem = "sees no GPU; update the driver and its CUDA, ROCm or Vulkan libraries"
    print(
        f"Warning: the GPU will sit idle. The {build} build {problem}, and run `make gpu`. "
        "Or put a llama-server built for this GPU on PATH."
    )


if __name__ == "__main__":
    try:
        install()
    except UsageError as error:
        print(f"Warning: {error}")
