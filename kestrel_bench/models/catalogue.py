"""The models that have a short name, and the fixes to their chat templates.

To add a model, add an entry to `MODELS`. A fix is alike for every pattern, and is part of a run's
identity.
"""

import json
import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from kestrel_bench.core.errors import UsageError

DEFAULT_CONTEXT = 16384  # tokens a slot
DATE = datetime(2026, 1, 1)  # every template's "today", or the same request would change overnight


@dataclass(frozen=True)
class Known:
    repo: str  # on huggingface.co
    quant: str
    weights: tuple[str, ...] = ()  # the files that we convert; none if the repository has GGUFs


_ONE_FILE = ("model.safetensors",)
_TWO_FILES = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")

MODELS = {
    "qwen3.5-27b": Known("unsloth/Qwen3.5-27B-GGUF", "Q4_K_M"),
    "qwen3.5-4b": Known("unsloth/Qwen3.5-4B-GGUF", "Q4_K_M"),
    "smollm3-3b": Known("HuggingFaceTB/SmolLM3-3B", "Q4_0", (*_TWO_FILES, "chat_template.jinja")),
    "smollm2-1.7b": Known("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_K_M", _ONE_FILE),
    "smollm2-360m": Known("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0", _ONE_FILE),
    "smollm2-135m": Known("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0", _ONE_FILE),
}

# SmolLM3's template leaves an assistant's calls out of the history. This adds them to its text.
_CONTENT = 'message.content if message.content is string else ""'
_CONTENT_WITH_CALLS = (
    f"{{%- set content -%}}{{{{- {_CONTENT} -}}}}"
    "{%- for call in message.tool_calls or [] -%}"
    r"""{{- '\n<tool_call>\n{"name": ' ~ call.function.name | tojson -}}"""
    r"""{{- ', "arguments": ' ~ call.function.arguments | tojson ~ '}\n</tool_call>' -}}"""
    "{%- endfor -%}{%- endset -%}"
)


def chat_template(own: str) -> str:
    """The template to serve with: the user's KESTREL_CHAT_TEMPLATE, or the model's own, mended."""
    source = own
    if named := os.environ.get("KESTREL_CHAT_TEMPLATE"):
        try:
            source = Path(named).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"KESTREL_CHAT_TEMPLATE names {named!r}, which can't be read as text; "
                "name a Jinja file or unset it"
            ) from error
    elif "Reasoning Mode: " in own:  # SmolLM3's, which also has the words that mark SmolLM2's
        if "tool_calls" not in own:
            source = own.replace(f"{{%- set content = {_CONTENT} -%}}", _CONTENT_WITH_CALLS)
    elif "named SmolLM, trained by Hugging Face" in own and "tools" not in own:
        source = Path(__file__).with_name("smollm2.jinja").read_text(encoding="utf-8")
    if not source.strip():
        raise UsageError(
            "The model has no chat template; choose an instruction-tuned --model, "
            "or name a Jinja file in KESTREL_CHAT_TEMPLATE"
        )
    return _dated(source)


def _dated(source: str) -> str:
    """llama.cpp tells a template today's date through one function and two variables."""
    source = re.sub(
        r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""",
        lambda call: json.dumps(DATE.strftime(call[2]), ensure_ascii=False),
        source,
    )
    for name, form in {"date_string": "%d %b %Y", "datetime": "%b %d %Y"}.items():
        if re.search(rf"\b{name}\b", source):
            source = f'{{% set {name} = "{DATE:{form}}" -%}}{source}'
    return source
