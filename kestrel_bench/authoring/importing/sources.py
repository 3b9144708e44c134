"""The import command: find the sources, convert each, and write a suite's documents."""

import itertools
import json
import shlex
import shutil
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from kestrel_bench.authoring.importing.common import TICKS, Notes
from kestrel_bench.authoring.importing.split import specialists
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.core.suite import Document
from kestrel_bench.core.text import count, plain
from kestrel_bench.suites import documents
from kestrel_bench.suites.files import BROKEN, MEGABYTE, SOURCE_MEGABYTES, fault, shown

_KINDS = (".pdf", ".docx", ".docm", ".html", ".htm", ".xhtml", *documents.SUFFIXES)
_UNSEEN = str.maketrans("\xa0\u2011", " -", "\xad\u200b\ufeff\0")


def import_sources(sources: Sequence[Path], suite: Path, tokens: int | None) -> int:
    """Convert the sources, and add them to the suite's documents in one step.

    Returns 0 if every source was imported, 1 if some were not, and 2 if none was.
    """
    folder = suite / "docs"
    if (folder / "policies").is_dir():  # a suite then reads nothing else
        folder /= "policies"
    _recover(folder.resolve())
    before = {documents.slug(e.stem): e for e in folder.glob("*") if _is_document(e)}
    made: dict[str, Document] = {}
    failed = 0
    for path in _files(sources, folder):
        notes = Notes()
        try:
            parts = specialists(path.stem, *convert(path, notes), tokens)
            named = _named(path, parts, before, made)
        except UsageError as error:
            say(f"error: {error}")
            failed += 1
            continue
        made |= named
        print(shown(path))
        for name, part in named.items():
            size = documents.tokens_in(part.text)
            print(f"  {name}.md (about {size:,} tokens): {shown(part.description)}")
            if tokens and size > tokens:
                notes.general.append(
                    f"{name} is over {tokens:,} tokens, but has no heading to cut at."
                )
        for note in notes:
            print(f"  Note: {plain(note)}", flush=True)
    if not made:
        return 2
    _write(folder.resolve(), {name: part for name, part in made.items() if name not in before})
    lost = f"; {count(failed, 'file')} could not be imported" if failed else ""
    print(f"Wrote {count(len(made), 'specialist')} in {shown(folder)}{lost}.")
    if len(made | before) == 1:
        third = max(documents.tokens_in(next(iter(made.values())).text) // 3, 50)
        print(f"One specialist is no team. Import to a new folder with, say, --split {third}.")
    print(_next_steps(shown(shlex.quote(str(suite)), 5000)))
    return 1 if failed else 0


def _next_steps(suite: str) -> str:
    program = typed_program()
    return f"""Next:
  1. Compare them with the originals, first at the places in the notes, and correct any text
     or description.
  2. Put suite.yaml in {suite}, with a line like "business: a law firm".
  3. Put questions.csv or questions.xlsx there, with the columns question and answer.
     Or have a model of your choice write some:
       {program} draft --suite {suite} --questions 50 --model smollm3-3b
  4. See how the suite is read:
       {program} check --suite {suite}
  5. Find which pattern to build (add --estimate to see the cost first):
       {program} decide --suite {suite} --model smollm3-3b --budget 2h"""


def _is_document(entry: Path) -> bool:
    return entry.is_dir() or entry.suffix.lower() in documents.SUFFIXES


def _files(sources: Sequence[Path], target: Path) -> list[Path]:
    """Each file to import, once. A link that leads out of a folder is refused."""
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


def convert(path: Path, notes: Notes) -> tuple[str, str]:
    """Return the description that a file gives, if any, and its text as Markdown."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise fault(path, None, "there is no such file or folder. Download a web page first.")
    if suffix not in _KINDS:
        raise fault(path, None, "this kind is not read. Save it as .docx, .pdf, .html or .txt.")
    if suffix in documents.SUFFIXES:
        return documents.read_document(path, notes.general, titled=True)
    if path.stat().st_size > SOURCE_MEGABYTES * MEGABYTE:
        raise fault(path, None, f"the limit for this file is {SOURCE_MEGABYTES} MB. Split it.")
    if suffix == ".pdf":
        from kestrel_bench.authoring.importing.pdf import from_pdf as to_markdown
    elif suffix.startswith(".doc"):
        from kestrel_bench.authoring.importing.word import from_word as to_markdown
    else:
        from kestrel_bench.authoring.importing.markup import from_html as to_markdown
    try:
        text = to_markdown(path, notes)
    except UsageError:
        raise
    except OSError as error:
        raise fault(path, None, f"{error.strerror or error}. Check the file.") from error
    except Exception as error:  # the libraries name no set of errors for a damaged file
        raise fault(path, None, BROKEN.format(error)) from error
    text = unicodedata.normalize("NFC", text.translate(_UNSEEN | TICKS)).strip()
    if not text:
        raise fault(path, None, "this has no text. If pictures or scripts hold it, copy it out.")
    return "", "\n".join(line.rstrip() for line in text.split("\n"))


def _named(
    path: Path, parts: list[Document], before: dict[str, Path], made: dict[str, Document]
) -> dict[str, Document]:
    """Give each part a free name. A file that already says the same is no obstacle."""
    named: dict[str, Document] = {}
    for part in parts:
        names = (part.name if n == 1 else f"{part.name[:45]}_{n}" for n in itertools.count(1))
        name = next(name for name in names if name not in made and name not in named)
        named[name], saved = part, _saved(part)
        if (old := before.get(name)) and not (old.is_file() and old.read_bytes() == saved):
            raise fault(path, None, f"the suite already has {name}. Remove it, or change --to.")
        if len(saved) > (most := documents.FILE_MEGABYTES) * MEGABYTE:
            raise fault(
                path, None, f"the limit for a specialist is {most} MB of text. Use --split."
            )
    if len({*before, *made, *named}) > documents.MOST_SPECIALISTS:
        cause = f"the limit is {documents.MOST_SPECIALISTS:,} specialists. Try a larger --split."
        raise fault(path, None, cause)
    return named


def _saved(part: Document) -> bytes:
    description = json.dumps(part.description, ensure_ascii=False)
    return f"---\ndescription: {description}\n---\n\n{part.text}\n".encode(errors="replace")


def _write(folder: Path, parts: dict[str, Document]) -> None:
    """Fill a copy of the folder and swap it in, so that a killed import leaves all or nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    new, old = _spare(folder, "new"), _spare(folder, "old")
    with FileLock(_spare(folder, "lock")):
        shutil.rmtree(new, ignore_errors=True)
        shutil.copytree(folder, new, symlinks=True)
        for name, part in parts.items():
            with (new / f"{name}.md").open("xb") as file:
                file.write(_saved(part))
        folder.rename(old)
        new.rename(folder)
        shutil.rmtree(old)
    with suppress(OSError):  # on Windows, another import may hold it
        _spare(folder, "lock").unlink()


def _recover(folder: Path) -> None:
    """Finish the swap of an import that was killed during it."""
    if (old := _spare(folder, "old")).exists():
        with FileLock(_spare(folder, "lock")):
            if not folder.exists():
                _spare(folder, "new").rename(folder)
            if not _spare(folder, "new").exists():
                shutil.rmtree(old, ignore_errors=True)


def _spare(folder: Path, role: str) -> Path:
    return folder.with_name(f".{folder.name}.import-{role}")
