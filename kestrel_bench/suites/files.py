"""Text, JSON and YAML from files as people really save them."""

import json
import math
import re
import unicodedata
import zipfile
import zlib
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.text import plain

MEGABYTE = 1_000_000
SOURCE_MEGABYTES = 50  # of a PDF, a web page or an office file
UNPACKED_MEGABYTES = 100
TOO_BIG = f"the limit is {UNPACKED_MEGABYTES} MB when unpacked, pictures aside. Split the file."
BROKEN = "this is damaged, or is not what its name says ({}). Open it and save it again."

# In order of trust. The library's own ranking takes a short UTF-8 price list for Windows-1252.
_ENCODINGS = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
# Nearly any bytes decode as Windows-1252, and in a short file the library can't tell.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}|[\x80-\x9f\xa1-\xff]{6}"  # another alphabet
    rb"|[\xc2\xc3][\x80-\xbf]|\xe2[\x80\x82][\x80-\xbf]"  # partly UTF-8
    rb"|[A-Za-z][\x81-\x84\x86-\x89\xa1-\xa5\xb3\xb9\xbe\xbf][a-z]"  # a sign inside a word
    rb"|[a-z][\x8a\x8e\x9f\xd0-\xd5\xdb]"  # Mac Roman's accents and quotes
)


def shown(text: object, limit: int = 300) -> str:
    """A user's text as one bounded line that can't steer a terminal."""
    return plain(str(text) if len(str(text)) <= limit else str(text)[: limit - 3] + "...")


def fault(path: Path, line: int | str | None, cause: str) -> UsageError:
    return UsageError(f"{shown(path)}{f', line {line}' if line else ''}: {shown(cause, 600)}")


def read_text(path: Path, megabytes: int, notes: list[str]) -> str:
    """The text with Unix line ends and composed accents, whatever the encoding."""
    try:
        if not path.is_file():
            raise fault(path, None, "this is missing or is not a regular file. Put the file there.")
        if path.stat().st_size > megabytes * MEGABYTE:
            raise fault(path, None, f"the limit for this file is {megabytes} MB. Make it smaller.")
        data = path.read_bytes()
    except OSError as error:
        raise fault(path, None, f"{error.strerror}. Make the file readable.") from error
    text = _decode(path, data, notes).replace("\ufeff", "").rstrip("\x1a\0")
    text = re.sub(r"\r\r\n|\r\n?", "\n", text)
    return unicodedata.normalize("NFC", text)


def _decode(path: Path, data: bytes, notes: list[str]) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-", b"{\\rtf")):
        raise fault(path, None, "this is an office file, not plain text. Save it as UTF-8 text.")
    from charset_normalizer import from_bytes

    found = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=math.inf)
    texts = (read for read in found if "\0" not in str(read).rstrip("\0"))
    read = min(texts, key=lambda read: _ENCODINGS[read.encoding], default=None)
    rank = _ENCODINGS[read.encoding] if read else None
    if rank == 1 and not _NOT_WESTERN.search(data):
        notes.append(f"{path.name} is not UTF-8 and was read as Windows-1252.")
    elif not (rank == 0 or (rank == 2 and re.search("[ \r\n]", str(read)))):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise fault(path, line, "the encoding is mixed or can't be told. Save the file as UTF-8.")
    return str(read)


def office_parts(path: Path) -> dict[str, bytes]:
    """The XML in a .docx or .xlsx file, by name."""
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


def json_fault(path: Path, line: int | None, error: ValueError | RecursionError) -> UsageError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    return fault(path, line, f"this is not valid JSON ({cause}). Correct it.")


def read_json(path: Path, notes: list[str]) -> Any:
    try:
        return JSON.decode(read_text(path, 5, notes))
    except (ValueError, RecursionError) as error:
        raise json_fault(path, None, error) from error


def settings(path: Path, text: str, *texts: str) -> dict[str, str]:
    """The top-level keys of some YAML, of which `texts` must be text. Nothing is constructed."""
    import yaml

    wanted = texts[0]
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # "description: Fees: by weight" is not YAML, but has only one meaning.
        lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
        simple = [re.fullmatch(r"([\w-]+) *:\s*([^\s\"'\[{].*)", line) for line in lines]
        if not all(simple):
            mark = getattr(error, "problem_mark", None)
            cause = f'this is not valid YAML. Write a line like {wanted}: "some text".'
            raise fault(path, mark and mark.line + 1, cause) from error
        pairs = [(match[1], match[2]) for match in simple if match]
    else:
        if root is None:
            return {}
        if isinstance(root, yaml.MappingNode):
            pairs = [(_scalar(key) or "", _scalar(value)) for key, value in root.value]
        elif tight := re.fullmatch(r"([\w-]+):(.+)", _scalar(root) or ""):
            pairs = [(tight[1], tight[2])]
        else:
            raise fault(path, root.start_mark.line + 1, f'write a line like {wanted}: "some text".')
    for wanted in texts:
        values = [value for key, value in pairs if key.lower() == wanted]
        if len(set(values)) > 1 or None in values:
            raise fault(path, None, f'{wanted} must be given once, as text: {wanted}: "some text".')
        if values and re.search("[\ud800-\udfff]", values[0]):
            raise fault(path, None, f"{wanted} has a broken \\u escape. Type the character itself.")
    return {key.lower(): (value or "").strip() for key, value in pairs}


def _scalar(node: Any) -> Any:
    if not isinstance(node.value, str):
        return None
    return "" if node.tag.endswith(":null") else node.value
