"""How soon a report of 10,000 episodes can be used, and searched, in Chromium."""

import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from kestrel_bench.core.log import Log
from kestrel_bench.reports.page import write_html
from kestrel_bench.reports.summary import summarise

_EPISODES, _ROUNDS = 10_000, 5
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def page(run: Path) -> Iterator[tuple[str, str]]:
    from playwright.sync_api import sync_playwright

    seconds: dict[str, list[float]] = {"open": [], "first search": [], "next search": []}
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        report = _grown(run, Path(scratch))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(_ROUNDS):
            tab = browser.new_page()
            for step, words in zip(seconds, ("", "copy7 fee", "copy8 gold"), strict=True):
                start = time.perf_counter()
                tab.fill("#search", words) if words else tab.goto(report.as_uri())
                tab.evaluate(_PAINTED)
                seconds[step].append(time.perf_counter() - start)
                found = int(tab.inner_text("#range").split()[0].replace(",", ""))
                if not (0 < found < _EPISODES if words else found == _EPISODES):
                    raise RuntimeError(f"the {step} showed {found} episodes")
            tab.close()
        label = f"Page of {_EPISODES:,} episodes ({report.stat().st_size / 1e6:.0f} MB)"
    for step, samples in seconds.items():
        yield f"{label}, {step}", f"{median(samples):.2f} s"


def _grown(run: Path, folder: Path) -> Path:
    """A real log over and over. A copy shares only its system prompts, as new questions would."""
    shutil.copy(run / "run.json", folder)
    lines = [json.dumps(record) for record in Log(run)]
    with (folder / "episodes.jsonl").open("w", encoding="utf-8") as log:
        for number in range(_EPISODES):
            copy, line = f"copy{number // len(lines)}", json.loads(lines[number % len(lines)])
            line["task"] += f"-{copy}"
            pool = line["pool"]
            sent = (m for m in pool if isinstance(m, dict) and m.get("role") != "system")
            for place in {message["content"] for message in sent}:
                pool[place] = pool[place] and f"{copy} {pool[place]}"
            for reply in filter(None, (call["reply"] for call in line["calls"])):
                said = reply["choices"][0]["message"]
                said["content"] = said["content"] and f"{copy} {said['content']}"
            print(json.dumps(line), file=log)
    write_html(folder, summarise(folder))
    return folder / "report.html"
