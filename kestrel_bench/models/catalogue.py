"""The models that have a short name, and what each needs beyond its weights.

To add one, add an entry to `MODELS`. Its needs are alike for every pattern, and are part of a
run's identity.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from kestrel_bench.core.errors import UsageError


@dataclass(frozen=True)
class Needs:
    mark: str = ""  # words of its chat template, by which any file of the model is known
    template: str = ""  # a file beside this one, in place of an own template that knows no tools
    edits: Mapping[str, str] = field(default_factory=dict)  # in its own template, old text: new
    date: datetime = datetime(2026, 1, 1)  # or the same request would change overnight


@dataclass(frozen=True)
class Known:
    repo: str  # on huggingface.co
    quant: str
    weights: tuple[str, ...] = ()  # the files that we convert; none if the repository has GGUFs
    needs: Needs = field(default_factory=Needs)


_CONTENT = 'message.content if message.content is string else ""'
_SMOLLM3 = Needs(
    mark="Reasoning Mode: ",
    # Its template leaves an assistant's calls out of the history.
    edits={
        f"{{%- set content = {_CONTENT} -%}}": "{%- set content -%}"
        f"{{{{- {_CONTENT} -}}}}"
        "{%- for call in message.tool_calls or [] -%}"
        r"""{{- '\n<tool_call>\n{"name": ' ~ call.function.name | tojson -}}"""
        r"""{{- ', "arguments": ' ~ call.function.arguments | tojson ~ '}\n</tool_call>' -}}"""
        "{%- endfor -%}{%- endset -%}"
    },
)
_SMOLLM2 = Needs(mark="named SmolLM, trained by Hugging Face", template="smollm2.jinja")

_ONE_FILE = ("model.safetensors",)
_TWO_FILES = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")

MODELS = {
    "qwen3.5-27b": Known("unsloth/Qwen3.5-27B-GGUF", "Q4_K_M"),
    "qwen3.5-4b": Known("unsloth/Qwen3.5-4B-GGUF", "Q4_K_M"),
    "smollm3-3b": Known(
        "HuggingFaceTB/SmolLM3-3B", "Q4_0", (*_TWO_FILES, "chat_template.jinja"), _SMOLLM3
    ),
    "smollm2-1.7b": Known("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_K_M", _ONE_FILE, _SMOLLM2),
    "smollm2-360m": Known("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0", _ONE_FILE, _SMOLLM2),
    "smollm2-135m": Known("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0", _ONE_FILE, _SMOLLM2),
}


def needs_of(own_template: str) -> Needs:
    """SmolLM3's template has SmolLM2's mark too, so the first that fits is taken."""
    known = (model.needs for model in MODELS.values())
    return next((needs for needs in known if needs.mark and needs.mark in own_template), Needs())


def chat_template(own: str) -> str:
    """The template to serve with: the user's KESTREL_CHAT_TEMPLATE, or the model's own, mended."""
    needs, source = needs_of(own), own
    if named := os.environ.get("KESTREL_CHAT_TEMPLATE"):
        try:
            source = Path(named).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"KESTREL_CHAT_TEMPLATE names {named!r}, which can't be read as text; "
                "name a Jinja file or unset it"
            ) from error
    elif needs.template and "tools" not in own:
        source = Path(__file__).with_name(needs.template).read_text(encoding="utf-8")
    elif "tool_calls" not in own:
        for old, new in needs.edits.items():
            source = source.replace(old, new)
    if not source.strip():
        raise UsageError(
            "The model has no chat template; choose an instruction-tuned --model, "
            "or name a Jinja file in KESTREL_CHAT_TEMPLATE"
        )
    return _dated(source, needs.date)


def _dated(source: str, date: datetime) -> str:
    """llama.cpp tells a template today's date through one function and two variables."""
    source = re.sub(
        r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""",
        lambda call: json.dumps(date.strftime(call[2]), ensure_ascii=False),
        source,
    )
    for name, form in {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}.items():
        if re.search(rf"\b{name}\b", source):
            source = f'{{% set {name} = "{date:{form}}" -%}}{source}'
    return source
