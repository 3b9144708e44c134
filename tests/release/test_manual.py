"""The commands in today's manual and in that of 4c23b5f are understood, and its links work."""

import re
import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path

import pytest

import bench
import decide  # noqa: F401  (now, so that it builds on the module and not on the script)
from kestrel_bench.cli.launcher import launch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
COMMAND = re.compile(
    r"^ *((?:python (?:bench\.py|-m studies\.\w+)|kestrel-bench)\b.*)", re.MULTILINE
)


class Understood(BaseException):
    pass


def commands():
    texts = [path.read_text("utf-8") for path in (*PAGES, HERE / "commands_4c23b5f.txt")]
    found = COMMAND.findall("\n".join(texts).replace("\\\n", " "))
    # The frameworks' examples have tests of their own, where those are installed.
    return sorted({line for line in found if not re.search("langgraph|agents_sdk", line)})


@pytest.mark.parametrize("line", commands())
def test_a_command_is_understood(line, monkeypatch):
    def parse(parser, args=None, namespace=None, real=ArgumentParser.parse_args):
        parsed = real(parser, args, namespace)
        if args is not None and parser.description:
            raise Understood
        return parsed

    program, *words = shlex.split(line, comments=True)
    if program == "python":
        words = (
            words[1:] if words[0] == "bench.py" else [words[1].removeprefix("studies."), *words[2:]]
        )
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(ArgumentParser, "parse_args", parse)
    monkeypatch.setattr(sys, "argv", ["kestrel-bench", *words])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "bench", bench)  # which the script replaces with itself
    with pytest.raises(Understood):
        launch()


@pytest.mark.parametrize(
    "page",
    [*PAGES, *ROOT.glob("results/reference/**/*.md")],
    ids=lambda p: f"{p.parent.name}/{p.name}",
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(
        r"(?<!\\)\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor and path.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target
