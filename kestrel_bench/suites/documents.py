"""A folder of files as specialists: one for each file, and one for each subfolder."""

import hashlib
import math
import re
from pathlib import Path

from kestrel_bench.core.suite import Document
from kestrel_bench.suites.files import MEGABYTE, fault, inside, read_text, settings

MOST_SPECIALISTS = 1_000
MOST_FILES = 10_000
DEEPEST = 10
FILE_MEGABYTES = 5
TOTAL_MEGABYTES = 50
CHARACTERS_PER_TOKEN = 4  # roughly, in English
SUFFIXES = (".md", ".markdown", ".txt")
UNREADABLE = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".pages", ".html", ".htm")
_HIDDEN = (".", "~$", "__MACOSX")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*(.*?\n)[ \t]*(?:---|\.\.\.)[ \t]*\n", re.DOTALL)
_YAML_LINE = re.compile(r"[ \t#-]|$|[\"']?[\w-]+[\"']? *:")
_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t]+(\S.*)|^(\w.*)\n(?:={3,}|-{3,})[ \t]*$", re.MULTILINE)


def slug(title: str) -> str:
    """Return a name that can stand in a tool's name and in a route."""
    spelled = title
    if not title.isascii():
        from anyascii import anyascii

        spelled = anyascii(title)
    name = re.sub(r"[^a-z0-9]+", "_", spelled.lower()).strip("_")
    if not name or len(name) > 50:
        digest = hashlib.sha256((name or title).encode(errors="replace")).hexdigest()
        name = f"{name[:41] or 'doc'}_{digest[:8]}"
    return "front_desk_team" if name == "front_desk" else name  # handoffs has its own front desk


def tokens_in(text: str) -> int:
    """Estimate how many tokens a text takes."""
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


def read_documents(
    folder: Path, notes: list[str], root: Path | None = None
) -> tuple[Document, ...]:
    """Read a folder of documents. No link may lead out of `root`, or else out of the folder."""
    groups: dict[Path, list[Path]] = {}
    for path in _text_files(folder, notes, root):
        groups.setdefault(folder / path.relative_to(folder).parts[0], []).append(path)
    if not groups:
        raise fault(folder, None, "there is no document here. Add .md or .txt files.")
    if len(groups) > MOST_SPECIALISTS:
        cause = f"the limit is {MOST_SPECIALISTS:,} specialists. Group the files in subfolders."
        raise fault(folder, None, cause)
    owners: dict[str, Path] = {}
    for entry in groups:
        name = slug(entry.name if entry.is_dir() else entry.stem)
        if owners.setdefault(name, entry) != entry:
            cause = f'this and "{owners[name].name}" would both be named {name}. Rename one.'
            raise fault(entry, None, cause)
    return tuple(_document(name, groups[owners[name]], notes) for name in sorted(owners))


def files_in(folder: Path, root: Path | None = None) -> list[Path]:
    """List the files below a folder, but for hidden ones. No link may lead out of `root`."""
    entries, unlisted = [], [folder]
    while unlisted:
        parent = unlisted.pop()
        if len(parent.relative_to(folder).parts) > DEEPEST:
            cause = f"folders nest over {DEEPEST} deep. Flatten them or the link."
            raise fault(parent, None, cause)
        visible = [path for path in parent.iterdir() if not path.name.startswith(_HIDDEN)]
        entries += [inside(root or folder, path) for path in visible]
        unlisted += filter(Path.is_dir, visible)
        if len(entries) > MOST_FILES:
            raise fault(folder, None, f"the limit is {MOST_FILES:,} files. Remove some.")
    return sorted((path for path in entries if not path.is_dir()), key=lambda path: path.parts)


def _text_files(folder: Path, notes: list[str], root: Path | None) -> list[Path]:
    files = files_in(folder, root)
    texts = [path for path in files if path.suffix.lower() in SUFFIXES]
    converted = {path.with_suffix("") for path in texts}
    for path in files:
        if path.suffix.lower() in UNREADABLE and path.with_suffix("") not in converted:
            cause = "only .md and .txt are read. Move this out of docs/, and convert it with"
            raise fault(path, None, f"{cause} bench.py import FILE --to SUITE.")
        if path.suffix.lower() not in SUFFIXES:
            notes.append(f"{path.relative_to(folder)} is not .md or .txt and was left out.")
    if sum(path.stat().st_size for path in texts) > TOTAL_MEGABYTES * MEGABYTE:
        raise fault(folder, None, f"the limit is {TOTAL_MEGABYTES} MB of documents. Remove some.")
    return texts


def _document(name: str, paths: list[Path], notes: list[str]) -> Document:
    descriptions, texts = zip(*(read_document(path, notes) for path in paths), strict=True)
    description = next(filter(None, descriptions), "")
    if not description:
        description = "; ".join(dict.fromkeys(map(_heading, texts)))
        description = description if len(description) <= 200 else description[:197] + "..."
    return Document(name, description, "\n\n".join(texts))


def read_document(path: Path, notes: list[str], titled: bool = False) -> tuple[str, str]:
    """Return the description in a file's front matter, if any, and the file's text.

    With `titled`, a title there becomes the text's heading. A suite's own files are read without
    it, since a changed text would outdate the suite's stored runs.
    """
    text, description = read_text(path, FILE_MEGABYTES, notes), ""
    front = _FRONT_MATTER.match(text[:20_000] + "\n")
    if front and _is_yaml(front[1]):
        keys = settings(path, front[1], notes, "description")
        description, title = (" ".join(keys.get(k, "").split()) for k in ("description", "title"))
        text = text[front.end() :]
        if titled and title and text.strip() and _heading(text.strip().partition("\n")[0]) != title:
            text = f"# {title}\n\n{text.strip()}"
    elif re.match(r"\s*---\s*description *:", text, re.IGNORECASE):
        raise fault(path, 1, "the front matter never ends. Follow its keys with a --- line.")
    if not text.strip():
        raise fault(path, None, "this document is empty. Write it or remove it.")
    return description, "\n".join(line.rstrip() for line in text.strip().split("\n"))


def _is_yaml(block: str) -> bool:
    """Prose between two horizontal rules looks like front matter, and must not be dropped."""
    lines = block.split("\n")
    keyed = not block.strip() or re.search(r"^ *[\"']?[\w-]+[\"']? *:", block, re.MULTILINE)
    return bool(keyed) and not lines[0] and all(map(_YAML_LINE.match, lines))


def _heading(text: str) -> str:
    """The first heading outside code, or else the first line."""
    found = _HEADING.search("".join(text.split("```")[::2]))
    line = (found[1] or found[2]) if found else text.partition("\n")[0]
    return re.sub(r" #+$", "", " ".join(line.split())).lstrip("# ") or line
