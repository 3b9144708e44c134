"""`verify`: check a git repository's changes against a contract's paths.

A repository's configuration can name programs (filters, hooks, a file monitor, a way to fetch), and
whoever made the change may have written it. So the working tree is read through a scratch git
folder that borrows only the repository's objects and a few inert settings. The price is that
a file under a filter that only the repository defines may show as modified, and one that a sparse
checkout leaves out counts as deleted.
"""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kestrel_bench.cli.flags import Parser
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.progress import say
from kestrel_bench.core.text import count, plain
from kestrel_bench.suites.files import fault, read_text, shown
from studies.contract.contracts import ContractError, Scope, matches, read_yaml, scope_of

_GIT = ("git", "--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_INERT = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
_BORROWED = ("autocrlf", "eol", "filemode", "symlinks", "precomposeunicode")
# Without rename detection, both ends of a rename are listed. Entering a submodule would obey its
# configuration, so only its commit is compared.
_LIST = ("--name-status", "-z", "--no-renames", "--ignore-submodules=dirty")
_KINDS = {"A": "added", "D": "deleted", "T": "changed type", "U": "unmerged"}


def verify(argv: list[str]) -> int:
    """Name each file that changed outside the contract's scope. Return 1 if there is one."""
    parser = Parser("Exit 1 if a file outside a contract's scope has changed.", "verify")
    parser.add_argument("contract", type=Path, metavar="CONTRACT.yaml")
    start = "where the change started; a contract inside the repository is read from there"
    parser.add_argument("--base", required=True, metavar="REV", help=start)
    args = parser.parse_args(argv)
    root = Path(_git(Path(), "rev-parse", "--show-toplevel")).resolve()
    commit, inside = _commit(root, args.base), _path_in(root, args.contract)
    notes: list[str] = []
    text = _committed(root, commit, inside, notes) if inside else read_text(args.contract, 1, notes)
    try:
        scope = scope_of(read_yaml(text))
    except ContractError as error:
        raise fault(args.contract, None, str(error)) from None

    # From where HEAD left the base, so that later work on a base branch isn't counted.
    base = _git(root, "merge-base", commit, "HEAD", may_fail=True) or commit
    changes = _changes(root, base)
    known = [*changes, *_git(root, "ls-tree", "-rz", "--name-only", base).split("\0")]
    for rule in scope.forbidden:
        if not any(matches(rule, path) for path in known):
            notes.append(f"The forbidden path {rule} matches no file; paths start at the root.")
    if inside in changes:
        notes.append("The contract has changed too, so it was read as --base has it.")
    for note in notes:
        say(plain(note))

    reasons = {path: _objection(scope, root, path) for path in sorted(changes)}
    outside = [f"{path}: {changes[path]}, {why}" for path, why in reasons.items() if why]
    total = f"{count(len(changes), 'file')} changed, {len(outside) or 'none'} out of scope."
    print(*map(plain, outside), total, sep="\n")
    return 1 if outside else 0


def _path_in(root: Path, path: Path) -> str | None:
    """The path from the repository's root, or None if it is outside.

    Links inside the repository are not followed, because the change may have made them.
    """
    path = Path(os.path.abspath(path))
    for start in [*reversed(path.parents), path]:
        if (real := Path(os.path.realpath(start))).is_relative_to(root):
            return (real / path.relative_to(start)).relative_to(root).as_posix()
    return None


def _committed(root: Path, commit: str, path: str, notes: list[str]) -> str:
    """The contract's text in a commit, where the change can't have rewritten it."""
    if not (data := _git_bytes(root, "cat-file", "blob", f"{commit}:{path}", may_fail=True)):
        raise UsageError(
            f"--base has no contract at {shown(path)}, so the change may have written it; commit "
            "it to the base first, or keep it outside the repository"
        )
    with tempfile.TemporaryDirectory(prefix="kestrel-verify-") as scratch:
        (copy := Path(scratch, Path(path).name)).write_bytes(data)
        return read_text(copy, 1, notes)


def _objection(scope: Scope, root: Path, path: str) -> str | None:
    if (why := scope.objection(path)) or not os.path.islink(root / path):
        return why
    target = Path(os.path.realpath(root / path))
    if not target.is_relative_to(root):
        return "a link that leaves the repository"
    inside = target.relative_to(root).as_posix()
    why = scope.objection(inside)
    return why and f"a link to {inside}, which is {why}"


def _commit(root: Path, revision: str) -> str:
    find = partial(_git, root, "rev-parse", "--verify", "--quiet", may_fail=True)
    found = "" if revision.startswith(("-", "^")) else find(revision)
    if not (commit := found and find(f"{found}^{{commit}}")):
        raise UsageError(
            f"--base '{shown(revision)}' is no commit here; name a branch, tag or hash, and in a "
            "shallow clone fetch it first"
        )
    return commit


def _changes(root: Path, base: str) -> dict[str, str]:
    """Every path that differs from the base in HEAD, the index or the working tree, and how."""
    listings = [_git(root, "diff-index", "--cached", *_LIST, base, "--")]
    if head := _git(root, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True):
        listings.insert(0, _git(root, "diff-tree", "-r", *_LIST, base, head, "--"))
    objects, exclude = (
        root / _git(root, "rev-parse", "--git-path", name) for name in ("objects", "info/exclude")
    )
    settings = []
    for name in _BORROWED:
        if value := _git(root, "config", "--get", f"core.{name}", may_fail=True):
            settings += ["-c", f"core.{name}={value}"]

    with tempfile.TemporaryDirectory(prefix="kestrel-verify-") as scratch:
        local = _git(root, "rev-parse", "--local-env-vars").split()  # set when a hook calls us
        env = {name: value for name, value in os.environ.items() if name not in local}
        hashing = f"--object-format={'sha1' if len(base) == 40 else 'sha256'}"
        _git(Path(scratch), "init", "--bare", "--template=", hashing, env=env)
        env.update(GIT_DIR=scratch, GIT_WORK_TREE=str(root), GIT_OBJECT_DIRECTORY=str(objects))
        git = partial(_git, root, *settings, env=env)
        git("read-tree", base)
        git("update-index", "-q", "--ignore-submodules", "--refresh")
        listings.append(git("diff-files", *_LIST))
        ignored = [f"--exclude-from={exclude}"] if exclude.is_file() else []
        others = git("ls-files", "-z", "--others", "--exclude-standard", *ignored)

    changes = {path.rstrip("/"): "untracked" for path in others.split("\0") if path}
    for fields in (listing.split("\0") for listing in listings):
        for kind, path in zip(fields[::2], fields[1::2], strict=False):
            changes[path] = _KINDS.get(kind, "modified")
    return changes


def _git(
    folder: Path, *arguments: str, env: Mapping[str, str] = os.environ, may_fail: bool = False
) -> str:
    output = _git_bytes(folder, *arguments, env=env, may_fail=may_fail)
    return os.fsdecode(output).removesuffix("\n")


def _git_bytes(
    folder: Path, *arguments: str, env: Mapping[str, str] = os.environ, may_fail: bool = False
) -> bytes:
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env={**env, **_INERT},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise UsageError(f"git could not be started ({error.strerror}); install it") from None
    if done.returncode and not may_fail:
        cause = shown(os.fsdecode(done.stderr).strip().split("\n")[0])
        raise UsageError(f"git failed ({cause}); run verify inside a complete git working tree")
    return b"" if done.returncode else done.stdout
