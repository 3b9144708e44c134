"""Bytes into text, on the short files where guessing goes wrong."""

import pytest

from kestrel_bench.core.errors import UsageError
from kestrel_bench.suites.files import read_text

WESTERN = ["Fee?,€5\n", "# Fees\nA: €5\nB: £6\n", "# Café\nÉté à 5 €.", "a\n“é” £3 ½", "a\nb", ""]


def read(tmp_path, data):
    (tmp_path / "a.md").write_bytes(data)
    return read_text(tmp_path / "a.md", 1, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_short_file_gives_its_own_text(tmp_path, encoding):
    others = [] if encoding == "cp1252" else ["€5", "# A\n✅✅ 🎉→", "送料は\n5円", "Жизнь"]
    for text in [*WESTERN, *others, "# coding: latin-1\n€5 café"]:
        assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_mark(tmp_path, encoding):
    for text in WESTERN:
        assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize(("text", "encoding"), [("5 m³je Tag", "cp1252"), ("Plzeň", "cp1250")])
def test_a_file_that_is_not_unicode_gets_a_note(tmp_path, text, encoding):
    (tmp_path / "a.md").write_bytes(data := text.encode(encoding))
    notes = []
    assert read_text(tmp_path / "a.md", 1, notes) == data.decode("cp1252")
    assert len(notes) == 1 and notes[0].startswith("a.md is not Unicode")


@pytest.mark.parametrize("data", ["送料は、いくら?".encode("cp932"), b"a stray\0 zero\nin text."])
def test_bytes_that_are_neither_are_refused(tmp_path, data):
    with pytest.raises(UsageError, match="UTF-8"):
        read(tmp_path, data)
