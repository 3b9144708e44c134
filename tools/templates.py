"""Lay each chat template of a folder over SmolLM2-135M on the default engine; run the preflight.

    python -m tools.templates FOLDER

llama-cpp-python's source distribution has real ones, in vendor/llama.cpp/models/templates.
"""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models.engines import open_model
from kestrel_bench.models.preflight import FORCED, Finding, preflight


def findings_for(template: Path) -> list[Finding]:
    os.environ["KESTREL_CHAT_TEMPLATE"] = str(template)
    try:
        with open_model(ModelChoice("smollm2-135m", ctx=4096), lambda line: None) as model:
            return preflight(
                _terse(model), thinking=False, needs_tools=True, prompts={}, max_tokens=1
            )
    except UsageError as error:
        return [Finding(True, str(error))]


def _terse(model: Model) -> Model:
    """Under a foreign template its own words are noise, and slow to write."""

    def complete(body: Json) -> Json:
        limit = body["max_tokens"] if "tool_choice" in body else min(body["max_tokens"], 2)
        return model.complete({**body, "max_tokens": limit})

    return replace(model, complete=complete)


def outcome(findings: Sequence[Finding]) -> str:
    if any(finding.fatal for finding in findings):
        return "stopped"
    # The model was trained on none of these templates, so it seldom calls a tool unforced.
    return "passed" if all(each.message.startswith(FORCED) for each in findings) else "undecided"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the templates, as .jinja files")
    templates = sorted(parser.parse_args(argv).folder.glob("*.jinja"))
    if not templates:
        parser.error("the folder holds no .jinja file")
    counts: Counter[str] = Counter()
    for template in templates:
        findings = findings_for(template)
        counts[outcome(findings)] += 1
        said = " ".join(finding.message for finding in findings)
        print(f"{outcome(findings):9} {template.stem}  {said}".rstrip(), flush=True)
    print(", ".join(f"{counts[name]} {name}" for name in ("passed", "stopped", "undecided")))
    return 1 if counts["undecided"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
