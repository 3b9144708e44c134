"""What the default engine is timed against. This runs on release 93fb70d's code, not on today's.

Reads a job as JSON from standard input, and prints the seconds and the tokens written.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from itertools import chain

embedded, files, llama, model, template = (
    import_module(f"kestrel_bench._models.{name}")
    for name in ("embedded", "files", "llama", "model", "template")
)
job = json.load(sys.stdin)
file = files.resolve(job["model"], len)

if job["engine"] == "embedded":  # with its four slots, its cache and its speculation
    with embedded.open_embedded(file, model.ModelChoice(ctx=job["context"])) as engine:
        start = time.perf_counter()
        with ThreadPoolExecutor(engine.slots) as pool:  # an episode's calls stay in order
            played = pool.map(lambda episode: list(map(engine.complete, episode)), job["episodes"])
            replies = list(chain.from_iterable(played))
        seconds = time.perf_counter() - start
else:  # llama-cpp-python's defaults, which keep the prefix of the last call
    requests = list(chain.from_iterable(job["episodes"]))
    with closing(llama.Llama(file.path, 256, 1)) as reader:
        source = template.chat_template(reader.template)
        prompts = [embedded.prompt_for(reader, source, request, False)[1] for request in requests]
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), embedded._threads())
    plain = llama.library().Llama(str(file.path), verbose=False, n_ctx=job["context"], **threads)
    with closing(plain):
        start = time.perf_counter()
        replies = [
            plain.create_completion(prompt, max_tokens=request["max_tokens"], temperature=0)
            for prompt, request in zip(prompts, requests, strict=True)
        ]
        seconds = time.perf_counter() - start
print(json.dumps([seconds, sum(reply["usage"]["completion_tokens"] for reply in replies)]))
