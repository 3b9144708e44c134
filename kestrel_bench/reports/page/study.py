"""A study's own part of the page, from the Markdown that its `report` returned."""

import base64
import hashlib
import mimetypes
from pathlib import Path
from urllib.parse import unquote


def read_study(folder: Path) -> str:
    path = folder / "study.md"
    return path.read_text("utf-8-sig", "replace").strip() if path.is_file() else ""


def marked_shareable(text: str) -> str:
    """Vouch that this very text quotes nobody. The mark doesn't show, and an edit voids it."""
    digest = hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()
    return f"{text.strip()}\n\n[//]: # (shareable-{digest[:16]})\n"


def is_shareable(study: str) -> bool:
    return marked_shareable(study.rpartition("\n")[0]).strip() == study


def study_html(folder: Path, study: str) -> str:
    """Raw HTML stays text. Pictures in the run's folder are embedded, and others only named."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default")  # with tables, and without HTML
    tokens = parser.parse(study)
    for token in (each for top in tokens for each in (top, *(top.children or ()))):
        if token.type == "image":
            if source := _embedded(folder, str(token.attrs["src"])):
                token.attrs["src"] = source
            else:
                token.type = "text"
        elif token.tag == "h1":
            token.tag = "h2"
        elif style := token.attrs.pop("style", None):  # which the page's policy forbids
            token.attrs["class"] = str(style).removeprefix("text-align:")
    html: str = parser.renderer.render(tokens, parser.options, {})
    scrolling = '<div class="scroll" tabindex="0"><table class="figures">'
    html = html.replace("<table>", scrolling).replace("</table>", "</table></div>")
    return html.replace("<p><img ", '<p class="scroll" tabindex="0"><img ')


def _embedded(folder: Path, source: str) -> str | None:
    try:
        path = (folder / unquote(source)).resolve()
        kind = mimetypes.guess_type(path.name)[0] or ""
        if kind.startswith("image/") and path.is_relative_to(folder.resolve()):
            return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except (OSError, ValueError):
        pass
    return None
