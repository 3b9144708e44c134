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


@pytest.mark.parametrize(
    "data",
    [
        "q,a\nΠόσο κοστίζει;,1\n".encode("cp1253"),  # noqa: RUF001
        "q,a\n送料はいくら?,1\n".encode("cp932"),
        "q,a\n运费是多少?,1\n".encode("gbk"),
        b"a stray\0 zero\nin text.",
    ],
)
def test_another_alphabets_code_page_is_refused(tmp_path, data):
    with pytest.raises(UsageError, match="UTF-8"):
        read(tmp_path, data)
