"""The import command: find the sources, convert each, and write a suite's documents."""

import itertools
import json
import shlex
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from kestrel_bench.authoring.importing.split import specialists
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.progress import say
from kestrel_bench.core.suite import TYPES, Document
from kestrel_bench.core.text import count, listed
from kestrel_bench.suites import documents
from kestrel_bench.suites.built_in import CHECKOUT
from kestrel_bench.suites.files import BROKEN, MEGABYTE, SOURCE_MEGABYTES, fault, shown

_KINDS = (".pdf", ".docx", ".docm", ".html", ".htm", ".xhtml", *documents.SUFFIXES)
_UNSEEN = str.maketrans("\xa0", " ", "\xad\u200b\ufeff\0")


def import_sources(sources: Sequence[Path], suite: Path, tokens: int | None) -> int:
    """Returns 0 if every source was imported, 1 if some were not, and 2 if none was."""
    folder = suite / "docs"
    if (folder / "policies").is_dir():  # a suite then reads nothing else
        folder /= "policies"
    paths = _files(sources, folder)
    before = {documents.slug(entry.stem) for entry in folder.glob("*") if _is_document(entry)}
    written: dict[str, Document] = {}
    failed = 0
    for path in paths:
        notes: list[str] = []
        try:
            parts = specialists(path.stem, *_convert(path, notes), tokens)
            _check(path, parts, before, len(written))
        except UsageError as error:
            say(f"error: {error}")
            failed += 1
            continue
        print(shown(path))
        for part in parts:
            names = (part.name if n == 1 else f"{part.name[:45]}_{n}" for n in itertools.count(1))
            name = next(name for name in names if name not in written and name not in before)
            _write(folder / f"{name}.md", part)
            written[name], size = part, documents.tokens_in(part.text)
            print(f"  {name}.md (about {size:,} tokens): {shown(part.description)}")
            if tokens and size > tokens:
                notes.append(f"{name} is over {tokens:,} tokens, but has no heading to cut at.")
        for note in dict.fromkeys(notes):
            print(f"  Note: {shown(note)}", flush=True)
    if not written:
        return 2
    lost = f"; {count(failed, 'file')} could not be imported" if failed else ""
    print(f"Wrote {count(len(written), 'specialist')} in {shown(folder)}{lost}.")
    if len(written) + len(before) == 1:
        third = max(documents.tokens_in(next(iter(written.values())).text) // 3, 50)
        print(f"One specialist is no team. Import to a new folder with, say, --split {third}.")
    print(_next_steps(shown(shlex.quote(str(suite)), 5000)))
    return 1 if failed else 0


def _next_steps(suite: str) -> str:
    python, *typed = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1] or ["python"]
    program, decide = shlex.join([python, *typed]), f"{shlex.quote(python)} -m studies.decide"
    if typed and (script := Path(typed[0])).stem == "kestrel-bench":
        program = script.stem if shutil.which(script.stem) == typed[0] else shlex.quote(typed[0])
        decide = f"{program} decide"
    elif Path.cwd() != CHECKOUT:
        decide = f"PYTHONPATH={shlex.quote(str(CHECKOUT))} {decide}"
    return f"""Next:
  1. Read them against the originals, and correct any text or description.
  2. Put suite.yaml in {suite}, with a line like "business: a law firm".
  3. Put questions.csv or questions.xlsx there, with the columns question, answer and type
     ({listed(TYPES, "or")}). Or have a model of your choice write some:
       {program} draft --suite {suite} --questions 50 --model smollm3-3b
  4. See how the suite is read:
       {program} check --suite {suite}
  5. Find which pattern to build (add --estimate to see the cost first):
       {decide} --suite {suite} --model smollm3-3b --budget 2h"""


def _is_document(entry: Path) -> bool:
    return entry.is_dir() or entry.suffix.lower() in documents.SUFFIXES


def _files(sources: Sequence[Path], target: Path) -> list[Path]:
    found: dict[Path, Path] = {}
    for source in sources:
        if not source.is_dir():
            found.setdefault(source.resolve(), source)
            continue
        for path in documents.files_in(source):
            saved_with_page = any(p.endswith("_files") for p in path.relative_to(source).parts[:-1])
            imported = _is_document(path) and path.resolve().parent == target.resolve()
            if saved_with_page or imported:
                continue
            if path.suffix.lower() in (*_KINDS, *documents.UNREADABLE):
                found.setdefault(path.resolve(), path)
            else:
                say(f"{shown(path)} is not a document that can be imported, and was left out.")
    if not found:
        raise UsageError("there is no PDF, Word, HTML, Markdown or text file to import")
    return list(found.values())


def _convert(path: Path, notes: list[str]) -> tuple[str, str]:
    """The description that the file gives, if any, and its text."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise fault(path, None, "there is no such file or folder. Download a web page first.")
    if suffix not in _KINDS:
        raise fault(path, None, "this kind is not read. Save it as .docx, .pdf, .html or .txt.")
    if suffix in documents.SUFFIXES:
        return documents.read_document(path, notes)
    if path.stat().st_size > SOURCE_MEGABYTES * MEGABYTE:
        raise fault(path, None, f"the limit for this file is {SOURCE_MEGABYTES} MB. Split it.")
    if suffix == ".pdf":
        from kestrel_bench.authoring.importing.pdf import from_pdf as convert
    elif suffix.startswith(".doc"):
        from kestrel_bench.authoring.importing.markup import from_word as convert
    else:
        from kestrel_bench.authoring.importing.markup import from_html as convert
    try:
        text = convert(path, notes)
    except UsageError:
        raise
    except OSError as error:
        raise fault(path, None, f"{error.strerror or error}. Check the file.") from error
    except Exception as error:  # the libraries name no set of errors for a damaged file
        raise fault(path, None, BROKEN.format(error)) from error
    text = unicodedata.normalize("NFC", text.translate(_UNSEEN)).strip()
    if not text:
        raise fault(path, None, "this has no text. If pictures or scripts hold it, copy it out.")
    return "", "\n".join(line.rstrip() for line in text.split("\n"))


def _check(path: Path, parts: list[Document], before: set[str], written: int) -> None:
    if taken := [part.name for part in parts if part.name in before]:
        raise fault(path, None, f"the suite already has {taken[0]}. Remove it, or change --to.")
    if len(before) + written + len(parts) > documents.MOST_SPECIALISTS:
        cause = f"the limit is {documents.MOST_SPECIALISTS:,} specialists. Try a larger --split."
        raise fault(path, None, cause)
    most = documents.FILE_MEGABYTES
    if any(len(part.text.encode(errors="replace")) > most * MEGABYTE - 2_000 for part in parts):
        raise fault(path, None, f"the limit for a specialist is {most} MB of text. Use --split.")


def _write(path: Path, part: Document) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    description = json.dumps(part.description, ensure_ascii=False)
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(f"---\ndescription: {description}\n---\n\n{part.text}\n")
