"""llama.cpp's server from the xllamacpp wheel, as a program. llama_server.py runs it by path.

It takes its parameters as JSON in LLAMA_PARAMS, where other users can't read the key, and serves
until it is killed. With --list-devices it lists the GPUs, as llama-server does.
"""

import functools
import json
import os
import sys
import threading
from pathlib import Path


def _main() -> None:
    import xllamacpp

    if "--list-devices" in sys.argv:
        for device in xllamacpp.get_device_info():
            if device["type"].name.endswith("GPU"):
                print(f"{device['name']} ({device['memory_total'] >> 20} MiB)")
        return
    params = xllamacpp.CommonParams()
    for dotted, value in json.loads(os.environ["LLAMA_PARAMS"]).items():
        *parents, name = dotted.split(".")
        setattr(functools.reduce(getattr, parents, params), name, value)
    if "--chat-template-file" in sys.argv:
        params.chat_template = Path(sys.argv[-1]).read_bytes().decode()
    params.model_alias, params.ui = {"model"}, False
    params.cpuparams_batch.n_threads = params.cpuparams.n_threads  # as llama-server's flag does
    _server = xllamacpp.Server(params)
    threading.Event().wait()


if __name__ == "__main__":
    _main()
