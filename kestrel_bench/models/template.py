"""Which chat template a model gets."""

from __future__ import annotations

import os
from pathlib import Path

from kestrel_bench.core.errors import UsageError

_SMOLLM2_MARK = "named SmolLM, trained by Hugging Face"


def tool_template(own_template: str) -> Path | None:
    """The file to use in place of the model's own template, if there is one.

    That is the user's KESTREL_CHAT_TEMPLATE, or ours for SmolLM2, whose own knows no tools.
    """
    if named := os.environ.get("KESTREL_CHAT_TEMPLATE"):
        path = Path(named).expanduser().absolute()
        try:
            path.read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"KESTREL_CHAT_TEMPLATE names {named!r}, which can't be read as text; "
                "name a Jinja file or unset it"
            ) from error
        return path
    if _SMOLLM2_MARK in own_template and "tools" not in own_template:
        return Path(__file__).with_name("smollm2.jinja")
    return None


def chat_template(own_template: str) -> str:
    """The text of the template to render with."""
    path = tool_template(own_template)
    source = path.read_text(encoding="utf-8") if path else own_template
    if not source.strip():
        raise UsageError(
            "The model has no chat template; choose an instruction-tuned --model, "
            "or name a Jinja file in KESTREL_CHAT_TEMPLATE"
        )
    return source
