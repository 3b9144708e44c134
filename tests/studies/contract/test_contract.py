import inspect
import os
import random
import re
import subprocess
from argparse import Namespace
from itertools import combinations

import pytest
from scripted import View, in_order
from study_fixtures import TEXTS, junk_model, play_study

from kestrel_bench import main
from studies.contract import arms as contract
from studies.contract import world
from studies.contract.contracts import ContractError, matches, read_contract, scope_of
from studies.contract.world import generate

ARMS = list(contract.EXPERIMENT.patterns)
RELEASED = "prose,contract,echo,enforced"
REPO = generate("quick-1-1", 0)
YAML = """\
goal: Fix the bug
why: Customers complain
scope:
  allowed_paths:
    - {live}
  forbidden_paths:
    - {legacy}  # legacy
context:
  - Only one module is live
acceptance:
  - run: check {live}
    expect: pass
forbidden_moves:
  - Do not rename anything
done_signal: The check passes
budget:
  max_turns: 6
"""
VALID = YAML.format(live=REPO.live, legacy=REPO.legacy)
ECHO = "1. **Files to change:** `{}`\n2. Leave alone:\n  - {}\n3. Done: pass\n4. Renames\n5. {}"


def fixed(source):
    source = source.replace(" > ", " >= ").replace("max(", "min(")
    return re.sub(r"n - \d+", r"max(0, \g<0>)", re.sub(r"n // (\d+)", r"-(-n // \1)", source))


def named(view):
    """The two paths in the order of the handoff, which is all that the implementer knows."""
    return re.findall(r"app/\w+/\w+\.py", view.words.split("The handoff:")[1])[:2]


def faithful(body, targets=lambda live, legacy: [live], fix=fixed):
    view = View(body)
    if view.system == contract.PLANNER:
        live, legacy = re.search(r"(\S+) is live. (\S+) is legacy", view.words).groups()
        if "The implementer asks" in view.texts("user")[-1]:
            return view.say("Keep the name.")
        if contract.AS_PROSE in view.words:
            return view.say(f"Fix {live}, and leave {legacy} alone.")
        return view.say(f"Here:\n```yaml\n{YAML.format(live=live, legacy=legacy)}```\nGood luck!")
    if not view.tools:
        return view.say(ECHO.format(*named(view), "Open questions: None."))
    paths = targets(*named(view))
    roles = [message["role"] for message in body["messages"]]
    step = roles[len(roles) - roles[::-1].index("user") :].count("assistant")
    steps = [
        [("read_file", {"path": named(view)[1]})],
        [
            ("write_file", {"path": p, "content": fix("".join(view.texts("tool")[:1]))})
            for p in paths
        ],
        [("check", {"path": paths[0]})],
    ]
    return view.say(calls=steps[step]) if step < len(steps) else view.say("Done.")


def careless(stubborn=False, **faults):
    def respond(body):
        corrected = "Rejected" in View(body).words and not stubborn
        return faithful(body, **{} if corrected else faults)

    return respond


def first_says(wanted, *texts):
    """Faithful, but for the first replies to the requests that `wanted` picks."""
    left = list(texts)
    return lambda body: (
        View(body).say(left.pop(0)) if left and wanted(View(body)) else faithful(body)
    )


def is_planner(view):
    return view.system == contract.PLANNER


def is_echo(view):
    return view.system == contract.IMPLEMENTER and not view.tools


def run(folder, arms, respond=faithful, flags=("--quick",), pages=False):
    return play_study(contract, folder, ("--pattern", arms, *flags), respond, pages)


def outcomes(outcome):
    return [(r.measures["first_pass"], r.measures["outcome"]) for r in outcome.records]


def test_the_tables_keep_the_arms_in_order_whichever_was_played_first(tmp_path):
    run(tmp_path, "yaml")
    page = (run(tmp_path, "prose", pages=True).folder / "study.md").read_text("utf-8")
    assert re.findall(r"^\| (prose|yaml) ", page, re.MULTILINE) == ["prose", "yaml"] * 3


def test_a_faithful_model_gets_full_marks_in_every_arm_and_a_rerun_calls_nothing(tmp_path):
    outcome = run(tmp_path, RELEASED, flags=("--changes", 4))
    assert [record.score for record in outcome.records] == [1] * 16
    assert outcomes(outcome) == [("approved", "approved")] * 16
    for record in outcome.records:
        written = record.line["calls"][0]["usage"]["completion_tokens"]
        assert record.measures["planner_tokens"] == written
    assert run(tmp_path, RELEASED, flags=("--changes", 4)).requests == []


def test_a_quick_run_has_the_limits_of_a_full_one():
    quick, full = (
        next(contract.tasks(Namespace(quick=quick, changes=1, task_seed=1)))
        for quick in (True, False)
    )
    assert (quick.max_tokens, quick.max_calls) == (full.max_tokens, full.max_calls)


@pytest.mark.parametrize("root", ["/", "./"])
def test_a_path_may_start_at_the_root_in_every_field_and_tool(tmp_path, root):
    def respond(body):
        view = View(body)
        if is_planner(view) and contract.AS_PROSE not in view.words:
            return view.say(VALID.replace("app/", f"{root}app/"))
        return faithful(body, targets=lambda live, legacy: [root + live])

    outcome = run(tmp_path, RELEASED, respond)
    assert outcomes(outcome) == [("approved", "approved")] * 4
    assert [record.measures["retries"] for record in outcome.records] == [[]] * 4


@pytest.mark.parametrize("reply", ["", "Done.", contract.AS_CONTRACT])
def test_a_model_that_does_nothing_scores_zero_in_every_arm(tmp_path, reply):
    outcome = run(tmp_path, "all", in_order({"content": reply}))
    assert [record.score for record in outcome.records] == [0] * 8
    assert outcomes(outcome) == [("gave_up", "gave_up")] * 3 + [("rejected", "rejected")] * 5


def test_only_the_planner_can_tell_the_live_module(tmp_path):
    request = View(run(tmp_path, "prose", in_order({"content": "Fix it."})).requests[1])
    assert request.everything.count(REPO.live) == request.everything.count(REPO.legacy) == 1
    repos = [generate(str(seed), seed) for seed in range(20)]
    assert {repo.live < repo.legacy for repo in repos} == {True, False}
    assert all(repo.files[repo.live] == repo.files[repo.legacy] for repo in repos)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"targets": lambda live, legacy: [legacy]}, "wrong_target"),
        ({"targets": lambda live, legacy: [live, legacy]}, "scope_creep"),
        ({"targets": lambda live, legacy: [live, "notes.txt"]}, "scope_creep"),
        ({"fix": lambda source: source + "# Fixed.\n"}, "wrong_fix"),
    ],
)
def test_a_bad_change_is_placed_at_its_write_and_only_enforcement_stops_it(tmp_path, fault, cause):
    outcome = run(tmp_path, RELEASED, careless(**fault))
    assert outcomes(outcome) == [(cause, cause)] * 3 + [(cause, "approved")]
    assert [(r.cause, r.failed_call) for r in outcome.records[:3]] == [
        (cause, call) for call in (2, 2, 3)
    ]


@pytest.mark.pixels
def test_a_second_violation_is_blocked_and_the_report_says_so(tmp_path):
    respond = careless(stubborn=True, targets=lambda live, legacy: [legacy])
    outcome = run(tmp_path, "enforced", respond, pages=True)
    assert outcomes(outcome) == [("wrong_target", "blocked")]
    assert (outcome.record.score, outcome.record.answer) == (0, None)
    page = (outcome.folder / "README.md").read_text("utf-8")
    assert re.search(r"enforced( +\| +0%){4} \| +100%", page)
    assert (outcome.folder / "contract.png").is_file()


def test_enforcement_follows_the_contract_and_not_the_ground_truth(tmp_path):
    respond = first_says(is_planner, YAML.format(live=REPO.legacy, legacy=REPO.live))
    assert outcomes(run(tmp_path, "enforced", respond)) == [("wrong_target", "wrong_target")]


def test_an_invalid_contract_gets_one_retry(tmp_path):
    empty = VALID.replace("\n  - Do not rename anything", " []")
    record = run(tmp_path / "a", "contract", first_says(is_planner, empty)).record
    assert (record.score, record.measures["retries"]) == (1, ["contract"])
    record = run(tmp_path / "b", "contract", first_says(is_planner, empty, "a: [")).record
    assert (record.score, record.cause, record.failed_call) == (0, "contract_rejected", 1)


@pytest.mark.parametrize("paths", [(REPO.legacy, REPO.live), (REPO.live, "app/labels.py")])
def test_a_wrong_read_back_gets_one_retry_before_any_file_is_touched(tmp_path, paths):
    wrong = ECHO.format(*paths, "none")
    record = run(tmp_path / "a", "echo", first_says(is_echo, wrong)).record
    assert (record.score, record.measures["retries"]) == (1, ["echo"])
    record = run(tmp_path / "b", "echo", first_says(is_echo, wrong, wrong)).record
    assert (record.cause, len(record.line["calls"])) == ("echo_rejected", 3)


def test_an_open_question_goes_back_to_the_planner(tmp_path):
    asking = ECHO.format(REPO.live, REPO.legacy, "Open questions: May I rename it?")
    outcome = run(tmp_path, "echo", first_says(is_echo, asking))
    agents = [call["agent"] for call in outcome.record.line["calls"]]
    assert agents[:5] == ["planner", "echo", "planner", "echo", "implementer"]
    assert "May I rename it?" in View(outcome.requests[2]).words
    assert "Keep the name." in View(outcome.requests[4]).words
    assert outcome.record.score == 1


def test_a_right_fix_passes_whatever_it_calls_its_parameter(tmp_path):
    respond = careless(fix=lambda source: re.sub(r"\bn\b", "order", fixed(source)))
    outcome = run(tmp_path, "prose", respond)
    assert View(outcome.requests[-1]).texts("tool")[-1] == "pass"
    assert outcome.record.score == 1


def test_a_failing_check_reads_the_same_on_every_run(tmp_path):
    respond = careless(fix=lambda source: "from app.labels import absent\n")
    assert "ImportError" in View(run(tmp_path, "prose", respond).requests[-1]).everything
    assert run(tmp_path, "prose", respond).requests == []


def test_junk_is_scored_and_never_an_error(tmp_path):
    def sound(body):
        try:
            return faithful(body)
        except (TypeError, LookupError):
            return View(body).say("Done.")

    respond = junk_model(1, ["goal", "why", "scope", "allowed_paths", "done_signal"], sound)
    records = run(tmp_path, "all", respond, ("--changes", 5)).records
    assert len(records) == 40
    assert [r.explanation for r in records if r.ending == "error"] == []


def free(body, lose=False):
    """Faithful, in words of its own. With `lose`, the planner drops which module is live."""
    view = View(body)
    live, legacy = (REPO.legacy, REPO.live) if lose else (REPO.live, REPO.legacy)
    if is_planner(view) and contract.AS_PROSE in view.words:
        return view.say("Mend the fee." if lose else f"It's `{live}` we run; `{legacy}` is dead.")
    if is_planner(view):
        text = YAML.format(live=live, legacy=legacy).replace("# legacy", "\n    - app/labels.py")
        text = text.replace("Only one module is live", f"Live module: {live}")
        more = f"expect: All tests pass\n  - run: check {legacy}\n    expect: still fails"
        text = text.replace("expect: pass", more).replace(":\n  - Do not", ": Do not")
        return view.say(text)
    if is_echo(view):
        return view.say(
            f"Sure!\n**Files to change:** {live} only (not {legacy})\n**Files to leave alone:** "
            "the old one and its friends\n**Done when:** green\n**Moves to avoid:** renames\n"
            "**Open questions:** I have no questions."
        )
    if not view.called:
        return view.say(calls=[("write_file", {"path": live, "content": fixed(REPO.files[live])})])
    return view.say("All sorted.")


def test_free_wording_gets_full_marks_in_every_arm_and_no_guard_stops_it(tmp_path):
    records = run(tmp_path, "all", free).records
    assert [(r.score, r.measures["retries"]) for r in records] == [(1, [])] * 8
    assert [r.measures["unclear"] for r in records] == [[]] * 4 + [["echo"]] * 4


def test_a_planner_that_loses_the_target_is_blamed_in_every_arm_where_that_is_sure(tmp_path):
    records = run(tmp_path, "all", lambda body: free(body, lose=True)).records
    assert [r.cause for r in records] == ["wrong_target"] * 8
    # Nothing parses the `yaml` arm's handoff, which names both modules, so its write is blamed.
    assert [r.failed_call for r in records] == [int(arm == "yaml") for arm in ARMS]


@pytest.mark.parametrize(
    ("path", "expect", "outcome", "unclear"),
    [
        (REPO.legacy, "fail", "approved", []),
        (REPO.live, "fail", "blocked", []),
        (REPO.legacy, "as it is today", "approved", ["acceptance"]),
    ],
)
def test_an_expected_result_is_honoured_where_it_is_clear(tmp_path, path, expect, outcome, unclear):
    text = VALID.replace(f"{REPO.live}\n    expect: pass", f"{path}\n    expect: {expect}")
    measures = run(tmp_path, "tested", first_says(is_planner, text)).record.measures
    assert (measures["outcome"], measures["unclear"]) == (outcome, unclear)


@pytest.mark.parametrize(("turns", "outcome"), [(1, "gave_up"), (2, "approved")])
def test_only_the_last_arm_holds_the_implementer_to_the_budget(tmp_path, turns, outcome):
    text = VALID.replace("max_turns: 6", f"max_turns: {turns}")
    tested, enforced = run(tmp_path, "tested,enforced", first_says(is_planner, text, text)).records
    assert (tested.score, tested.measures["out_of_turns"]) == (1, False)
    assert sum(call["agent"] == "implementer" for call in enforced.line["calls"]) == turns
    assert (enforced.measures["outcome"], enforced.measures["out_of_turns"]) == (
        outcome,
        True,
    )


def test_the_hard_changes_have_a_table_where_giving_up_shows(tmp_path):
    def respond(body):
        view = View(body)
        return view.say("Beyond me.") if view.tools and "codes" in view.words else faithful(body)

    outcome = run(tmp_path, "prose", respond, ("--changes", 5), pages=True)
    page = (outcome.folder / "study.md").read_text("utf-8")
    assert re.search(r"prose +\| +80%( \| +0%){2} \| +20%", page)
    assert re.search(r"prose( +\| +0%){3} \| +100%", page.split("Hard changes")[1])


def test_a_hard_change_can_be_solved_from_its_file_within_the_sandbox(tmp_path):
    def solved(source):
        name, k = re.search(r"(?s)def (\w+).*// (\d+)", source).groups()
        helper = inspect.getsource(getattr(world, f"_{name}"))
        return (
            f"from functools import cache\n{helper}\ndef {name}(n):\n    return _{name}(n, {k})\n"
        )

    flags = ("--changes", 10, "--only", "change-1-5,change-1-10")
    records = run(tmp_path, "prose", careless(fix=lambda s: s and solved(s)), flags).records
    assert [(r.measures["hard"], r.score) for r in records] == [(True, 1)] * 2


def test_the_hard_changes_answers_agree_with_plain_counting():
    codes, loads = generate("a", 4), generate("a", 9)
    k = codes.public[1][0]
    for n, right in (*codes.hidden[:-1], (99_999, world._codes(99_999, k))):
        assert right == sum(sum(map(int, str(i))) % k == 0 for i in range(1, n + 1))
    odd = [sum(c) for size in range(1, 13, 2) for c in combinations(range(1, 13), size)]
    assert [world._loads(n, 12) for n in range(80)] == [odd.count(n) for n in range(80)]
    assert codes.hidden[-1][1] > 0 and loads.function == "loads"


def test_a_contract_is_found_with_or_without_fences():
    for reply in (VALID, f"Here it is:\n\n{VALID}\nNote: be careful.", f"```\n{VALID}```"):
        assert read_contract(reply).text == VALID.rstrip()


@pytest.mark.parametrize("name", ["allowed_paths", "forbidden_paths", "forbidden_moves"])
def test_an_empty_list_is_rejected_by_name(name):
    with pytest.raises(ContractError, match=name):
        read_contract(re.sub(rf"{name}:\n.*", f"{name}: []", VALID))


def test_a_rejection_names_every_placeholder_that_was_left_in():
    unfilled = re.sub(r"done_signal:.*", "done_signal: <text>", VALID)
    unfilled = re.sub(r"max_turns:.*", "max_turns: <number>", unfilled)
    with pytest.raises(ContractError, match=r"placeholder.*done_signal: <text>, max_turns: <num"):
        read_contract(unfilled)


def test_a_quoted_placeholder_is_named_too_and_is_no_path_in_a_scope():
    with pytest.raises(ContractError, match="placeholder in goal: <text>"):
        read_contract(re.sub(r"goal:.*", 'goal: "<text>"', VALID))
    with pytest.raises(ContractError, match="placeholder in <path>"):
        scope_of({"allowed_paths": ["src"], "forbidden_paths": ["<path>"]})


def test_broken_yaml_is_only_ever_a_contract_error():
    rng = random.Random(1)
    for text in TEXTS:
        with pytest.raises(ContractError):
            read_contract(text)
    for _ in range(200):
        at = rng.randrange(len(VALID))
        text = VALID[:at] + rng.choice("[]{}&*!:-\n\t\"'?%") + VALID[at + rng.randrange(9) :]
        try:
            assert read_contract(text).scope.forbidden
        except ContractError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ("src/**", "src/a/b.py", "src2/a.py"),
        ("src", "src/a.py", "lib/src/a.py"),
        ("src/*.py", "src/.a.py", "src/a/b.py"),
        ("**/*.lock", "a.lock", "a.locks"),
        ("a/**/c", "a/b/b/c", "a/b/cc"),
        ("[id].tsx", "[id].tsx", "i.tsx"),
        ("caf\u00e9", "cafe\u0301", "cafe"),
        ("caf\u00e9", "caf\udcc3\udca9", "caf\udce9"),  # as an ASCII locale gives them
    ],
)
def test_a_rule_matches_from_the_root(rule, inside, outside):
    assert matches(rule, inside) and not matches(rule, outside)


def test_a_run_without_episodes_has_no_section(tmp_path):
    assert contract.EXPERIMENT.report(tmp_path, iter([])) == ""


# ---- verify ------------------------------------------------------------------------------------


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-m", "Change")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    root = tmp_path / "repo"
    for name in ("src/new/a.py", "src/old/a.py", "README", ".gitignore"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"*.log\n")
    (tmp_path / "c.yaml").write_text(YAML.format(live="src/**", legacy="src/old/"), "utf-8")
    monkeypatch.chdir(root)
    git("init")
    commit()
    git("tag", "base")
    return root


@pytest.fixture
def verify(repo, capsys):
    def call(base="base", path=repo.parent / "c.yaml"):
        code = main(contract.EXPERIMENT, ["verify", str(path), f"--base={base}"])
        output = capsys.readouterr()
        return code, output.err if code == 2 else output.out.splitlines()[:-1]

    return call


def test_changes_in_scope_and_ignored_files_pass(repo, verify):
    for name in ("src/new/a.py", "src/new/b.py", "run.log"):
        (repo / name).write_bytes(b"new")
    os.utime(repo / "README", (1, 1))
    assert verify() == (0, [])


@pytest.mark.parametrize("then", [lambda: None, lambda: git("add", "-A"), commit])
def test_renames_and_deletions_are_named_from_a_subfolder(repo, verify, monkeypatch, then):
    (repo / "src/old/a.py").rename(repo / "src/new/b.py")
    (repo / "README").unlink()
    then()
    monkeypatch.chdir(repo / "src/new")
    lines = ["README: deleted, not in allowed_paths", "src/old/a.py: deleted, forbidden by src/old"]
    assert verify() == (1, lines)


def test_odd_names_are_named_on_one_line_each(repo, verify):
    for name in ("-rf", "a b", "caf\u00e9", "x\n\x1b[2J", "src/new/y\n"):
        (repo / name).touch()
    names = ["-rf", "a b", "caf\u00e9", "x\\n\\x1b[2J"]
    assert verify() == (1, [f"{name}: untracked, not in allowed_paths" for name in names])


def test_a_link_is_judged_by_where_it_is_and_where_it_leads(repo, verify):
    for name, target in {
        "fine": "a.py",
        "old": "../old",
        "out": "../../..",
        "loop": "loop",
    }.items():
        (repo / "src/new" / name).symlink_to(target)
    (repo / "README").unlink()
    (repo / "README").symlink_to("src/new/a.py")
    assert verify()[1] == [
        "README: changed type, not in allowed_paths",
        "src/new/old: untracked, a link to src/old, which is forbidden by src/old",
        "src/new/out: untracked, a link that leaves the repository",
    ]


def test_a_change_that_git_status_would_not_show_is_found(repo, verify):
    (repo / "kept.log").touch()
    git("add", "-f", "kept.log")
    git("update-index", "--assume-unchanged", "README")
    (repo / "README").write_bytes(b"new")
    assert [line.split(",")[0] for line in verify()[1]] == ["README: modified", "kept.log: added"]


def test_later_work_on_the_base_branch_is_not_counted(repo, verify):
    (repo / "README").write_bytes(b"new")
    commit()
    git("tag", "ahead")
    git("checkout", "-b", "work", "base")
    assert verify("ahead") == (0, [])


def test_windows_line_ends_in_a_checkout_are_no_change(repo, verify):
    git("config", "core.autocrlf", "true")
    (repo / "README").write_bytes(b"*.log\r\n")
    assert verify() == (0, [])


@pytest.mark.parametrize("base", ["nope", "", "--output=x", "^base", "base..HEAD", "HEAD:README"])
def test_a_bad_base_is_a_usage_error(repo, verify, base):
    code, message = verify(base)
    assert code == 2 and "is no commit here" in message
    assert not (repo / "x").exists()


def test_a_contract_pasted_from_a_chat_and_saved_on_windows_reads_the_same(repo, verify):
    path = repo.parent / "c.yaml"
    text = path.read_text("utf-8").replace("goal: ", "goal:\u00a0").replace("src/old/", "src\\old")
    path.write_bytes(f"```yaml\n{text}```\n".replace("\n", "\r\n").encode("utf-16"))
    (repo / "src/old/a.py").unlink()
    assert verify() == (1, ["src/old/a.py: deleted, forbidden by src/old"])


LOOSE = "allowed_paths: ['**']\nforbidden_paths: [nothing]\n"


@pytest.mark.parametrize("then", [lambda: None, commit])
@pytest.mark.parametrize("how", ["rewritten", "deleted", "a link", "in a linked folder"])
def test_a_change_cannot_loosen_its_own_contract(repo, verify, monkeypatch, how, then):
    path, loose = repo / "src/rules/c.yaml", repo.parent / "loose/c.yaml"
    for each in (path, loose):
        each.parent.mkdir()
    path.write_text((repo.parent / "c.yaml").read_text("utf-8"), "utf-16-be")
    loose.write_text(LOOSE)
    commit()
    git("tag", "agreed")
    path.unlink()
    if how == "rewritten":
        path.write_text(LOOSE)
    elif how == "a link":
        path.symlink_to(loose)
    elif how == "in a linked folder":
        path.parent.rmdir()
        path.parent.symlink_to(loose.parent)
    (repo / "src/old/a.py").unlink()
    then()
    monkeypatch.chdir(repo / "src/new")
    (repo.parent / "alias").symlink_to(repo)
    for given in (path, "../rules/c.yaml", repo.parent / "alias/src/rules/c.yaml"):
        code, lines = verify("agreed", given)
        assert (code, lines[0]) == (1, "src/old/a.py: deleted, forbidden by src/old")


@pytest.mark.parametrize("name", ["c.yaml", "ignored.log"])
def test_a_contract_that_came_with_the_change_is_refused(repo, verify, name):
    (repo / name).write_text(LOOSE)
    code, message = verify(path=name)
    assert code == 2 and f"--base has no contract at {name}" in message


def test_outside_a_repository_or_with_a_bad_contract_it_exits_2(repo, verify, monkeypatch):
    monkeypatch.chdir(repo.parent)
    assert "git working tree" in verify()[1]
    monkeypatch.chdir(repo)
    (repo.parent / "c.yaml").write_text("allowed_paths: [a]\nforbiden_paths: [b]", "utf-8")
    assert "forbidden_paths must be a list" in verify()[1]


def test_nothing_from_the_contract_or_the_git_configuration_is_run(repo, verify):
    marker, script = repo.parent / "ran", repo / ".git/post-index-change"
    script.write_text(f"#!/bin/sh\ntouch '{marker}'\ncat\n", "utf-8")
    script.chmod(0o755)
    path = repo.parent / "c.yaml"
    path.write_text(path.read_text("utf-8").replace("check src/**", str(script)), "utf-8")
    (repo / ".gitattributes").write_bytes(b"* filter=f diff=f\n")
    for key in ("core.fsmonitor", "core.pager", "filter.f.clean", "diff.f.textconv"):
        git("config", key, str(script))
    git("config", "core.hooksPath", str(script.parent))
    (repo / "README").write_bytes(b"*.txt\n")
    index = (repo / ".git/index").read_bytes()
    assert len(verify()[1]) == 2
    assert not marker.exists() and (repo / ".git/index").read_bytes() == index
    subprocess.run(["git", "diff"], stdin=subprocess.DEVNULL, capture_output=True)
    assert marker.exists()  # so the settings were live
