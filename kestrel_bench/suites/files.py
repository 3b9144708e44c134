"""Text, JSON and YAML from files as people really save them."""

import json
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import plain

MEGABYTE = 1_000_000
SOURCE_MEGABYTES = 50  # of a PDF, a web page or an office file
UNPACKED_MEGABYTES = 100
TOO_BIG = f"the limit is {UNPACKED_MEGABYTES} MB when unpacked, pictures aside. Split the file."
BROKEN = "this is damaged, or is not what its name says ({}). Open it and save it again."
BAD_JSON = "this is not valid JSON ({}). Correct it."

_PLAIN_TEXT = re.compile(
    r"""(?m)^([\w-]+):[ \xa0]*(?=[^\s"'\[{|>#])((?:[^#\n]*: |[*@`%]|(?<! )).*)"""
)
MOST_FAULTS = 200  # listed in one message

Line = int | str | None  # in a workbook, a text that names the sheet too
Faults = list[tuple[Line, str]]  # what is wrong with a file: each fault's line and cause


def shown(text: object, limit: int = 300) -> str:
    """A user's text as one bounded line that can't steer a terminal."""
    return plain(str(text) if len(str(text)) <= limit else str(text)[: limit - 3] + "...")


def fault(path: Path, line: Line, cause: str) -> UsageError:
    """Return the error for a fault in a file, as one line that says where it is."""
    return UsageError(f"{shown(path)}{f', line {line}' if line else ''}: {shown(cause, 600)}")


def refuse(path: Path, faults: Iterable[tuple[Line, str]]) -> None:
    """Raise one error that lists all of a file's faults, if there are any."""
    if lines := list(dict.fromkeys(str(fault(path, line, cause)) for line, cause in faults)):
        more = ["There are more. Correct these first."] * (len(lines) > MOST_FAULTS)
        raise UsageError("\n".join(lines[:MOST_FAULTS] + more))


def inside(root: Path, path: Path) -> Path:
    """Return `path`, unless it is a link that leads out of `root`: its text would be sent on."""
    if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
        cause = "this is a link to something outside the folder. Put a copy in its place."
        raise fault(path, None, cause)
    return path


def read_text(path: Path, megabytes: int, notes: list[str], declared: str = "utf-8") -> str:
    """Return a file's text, with Unix line ends and composed accents.

    `declared` is the encoding that the file names for itself, as a web page does.
    """
    try:
        if not path.is_file():
            raise fault(path, None, "this is missing or is not a regular file. Put the file there.")
        if path.stat().st_size > megabytes * MEGABYTE:
            raise fault(path, None, f"the limit for this file is {megabytes} MB. Make it smaller.")
        data = path.read_bytes()
    except OSError as error:
        raise fault(path, None, f"{error.strerror}. Make the file readable.") from error
    text = _decode(path, data, notes, declared).replace("\ufeff", "").rstrip("\x1a\0")
    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    return unicodedata.normalize("NFC", text)


def _decode(path: Path, data: bytes, notes: list[str], declared: str) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-", b"{\\rtf")):
        raise fault(path, None, "this is an office file, not plain text. Save it as UTF-8 text.")
    if not data.strip(b"\0\xef\xbb\xbf\xfe\xff"):  # nothing but a byte-order mark
        return ""
    from bs4 import UnicodeDammit

    unmarked = {0: ["utf-16be"], 1: ["utf-16le"]}.get(data.find(b"\0"), [])
    # An editor saves a page as UTF-8 and leaves its label. Only ISO 2022 passes for UTF-8 wrongly.
    first = declared if "2022" in declared else "utf-8"
    read = UnicodeDammit(data, user_encodings=[*unmarked, first, declared, "windows-1252"])
    text, encoding = read.unicode_markup or "", read.original_encoding or ""
    is_known = encoding.startswith(("utf", "windows-1252", declared))
    if not is_known or read.contains_replacement_characters or "\0" in text.rstrip("\0"):
        raise fault(path, None, "the encoding can't be told. Save the file as UTF-8.")
    if encoding == "windows-1252" != declared:
        advice = "If its letters look wrong, save it as UTF-8."
        notes.append(f"{path.name} is not Unicode, and was read as Windows-1252. {advice}")
    return text


def office_parts(path: Path) -> dict[str, bytes]:
    """Return the XML in a .docx or .xlsx file, by name."""
    if path.stat().st_size > SOURCE_MEGABYTES * MEGABYTE:
        raise fault(path, None, f"the limit for this file is {SOURCE_MEGABYTES} MB. Split it.")
    with path.open("rb") as file:
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            cause = f"this is encrypted, or in an old format. Save it as {path.suffix.lower()}"
            raise fault(path, None, f"{cause} without a password.")
    try:
        with zipfile.ZipFile(path) as archive:
            parts = [p for p in archive.infolist() if p.filename.endswith((".xml", ".rels"))]
            if sum(part.file_size for part in parts) > UNPACKED_MEGABYTES * MEGABYTE:
                raise fault(path, None, TOO_BIG)
            return {part.filename: archive.read(part) for part in parts}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise fault(path, None, BROKEN.format(error)) from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f'"{key}" is given twice')
    return found


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


JSON = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_constant=_no_constant, strict=False
)


def read_json(path: Path, notes: list[str]) -> Any:
    """Return the value in a JSON file."""
    try:
        return JSON.decode(read_text(path, 5, notes))
    except (ValueError, RecursionError) as error:
        raise fault(path, None, BAD_JSON.format(error)) from error


def settings(path: Path, text: str, notes: list[str], *wanted: str) -> dict[str, str]:
    """Return the top-level keys of some YAML, as written. The `wanted` ones must be text."""
    import yaml

    example = f'Write a line like {wanted[0]}: "some text", with the quotes.'
    # To a person, "description: Fees: by weight" is one plain text. YAML needs it in quotes.
    text = _PLAIN_TEXT.sub(
        lambda line: f"{line[1]}: {json.dumps(line[2], ensure_ascii=False)}", text
    )
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise fault(path, mark and mark.line + 1, f"this is not valid YAML. {example}") from error
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise fault(path, root.start_mark.line + 1, f"this names no setting. {example}")
    found: dict[str, str] = {}
    faults: Faults = []
    for key, node in root.value if root else ():
        name, line = str(key.value).lower(), key.start_mark.line + 1
        is_text = isinstance(node.value, str)
        value = node.value.strip() if is_text and not node.tag.endswith(":null") else ""
        is_repeated = found.setdefault(name, value) != value
        if name not in wanted:
            continue
        if is_repeated or not is_text:
            faults.append((line, f'{name} must be given once, as text: {name}: "some text".'))
        elif re.search("[\ud800-\udfff]", value):
            faults.append((line, "a \\u escape is broken. Type the character itself."))
        elif not node.style and re.match(" +#", text[node.end_mark.index :]):
            notes.append(
                f"{path.name}, line {line}: what follows the # was read as a comment. "
                f"If it belongs to the {name}, put the whole text in quotes."
            )
    refuse(path, faults)
    return found
