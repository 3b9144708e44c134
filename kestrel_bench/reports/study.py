"""An experiment's own part of a report: the Markdown that its `report` returned."""

import base64
import hashlib
import mimetypes
import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote


def marked_shareable(text: str) -> str:
    """Vouch that this very text quotes nobody. The mark doesn't show, and an edit voids it."""
    digest = hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()
    return f"{text.strip()}\n\n[//]: # (shareable-{digest[:16]})\n"


def is_shareable(study: str) -> bool:
    return marked_shareable(study.rpartition("\n")[0]).strip() == study


def split_findings(study: str) -> tuple[list[str], str]:
    """The paragraphs that one of our studies opens with, as plain text, and the rest."""
    blocks = study.split("\n\n")
    opening = list(takewhile(lambda block: block[:1] not in "#|![", blocks))
    if not opening or not is_shareable(study):
        return [], study
    findings = [re.sub(r"\\(.)", r"\1", text).replace("&lt;", "<") for text in opening]
    return findings, marked_shareable("\n\n".join(blocks[len(opening) : -1])).strip()


def study_html(folder: Path, study: str) -> str:
    """Raw HTML stays text. Pictures in the run's folder are embedded, and others only named."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default")  # with tables, and without HTML
    tokens = parser.parse(study)
    for token in (each for top in tokens for each in (top, *(top.children or ()))):
        if token.type == "image":
            if source := embedded(folder, str(token.attrs["src"])):
                token.attrs["src"] = source
            else:
                token.type = "text"
        elif token.tag == "h1":
            token.tag = "h2"
        elif style := token.attrs.pop("style", None):  # which the page's policy forbids
            token.attrs["class"] = str(style).removeprefix("text-align:")
    html: str = parser.renderer.render(tokens, parser.options, {})
    scrolling = '<div class="scroll" tabindex="0"><table class="figures">'
    return html.replace("<table>", scrolling).replace("</table>", "</table></div>")


def embedded(folder: Path, source: str) -> str | None:
    """A picture in the run's folder as a data address; None for anything else."""
    try:
        path = (folder / unquote(source)).resolve()
        kind = mimetypes.guess_type(path.name)[0] or ""
        if kind.startswith("image/") and path.is_relative_to(folder.resolve()):
            return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except (OSError, ValueError):
        pass
    return None
