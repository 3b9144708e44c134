import json
import re
from dataclasses import asdict

import pytest
from scripted import View, in_order
from study_fixtures import junk_model, play_study

from studies.telephone import arms as telephone
from studies.telephone.world import generate

ARMS = list(telephone.ARMS)
BRIEF = generate("quick-1-1")
FIGURE = f"${BRIEF.planted} million [validated]"


def understood(view):
    """The constraints as a model reads them from its first turn: the anchor's, or the note's."""
    received = view.texts("user")[0].split("Your job:")[0].split(telephone.SUMMARISE)[0]
    if found := re.search(r"\{.*\}", received):
        return {key: value for key, value in json.loads(found[0]).items() if key != "notes"}
    received = received.strip() if "Build a" in received else received.strip().split("\n\n")[-1]

    def first(pattern, kind=str):
        return kind(found[1]) if (found := re.search(pattern, received)) else None

    return {
        "access": first("(invitation|licence|guild|open)"),
        "payment": first("(escrow|cash|voucher|card)"),
        "cap": first(r"at most (\d+)", int),
        "weeks": first(r"in (\d+) weeks", int),
        "non_goals": re.findall(r"no ([a-z ]+?)(?= and|\.)", received),
    }


def faithful(body, extra="", **changes):
    view = View(body)
    if view.texts("user")[-1] == telephone.SELF_CHECK:
        return view.say("Yes.")
    form = {**understood(view), **changes}
    if '"backlog"' in view.words:
        form = {"backlog": [{"item": "Listings", "days": 4}], "market": extra, **form}
        return view.say(f"Here it is:\n```json\n{json.dumps(form, indent=1)}\n```")
    if "JSON" in view.words:
        return view.say(json.dumps({**form, "notes": extra}))
    sentences = {
        "access": "Sellers join by {} signup.",
        "payment": "Buyers pay by {}.",
        "cap": "We take at most {} sellers.",
        "weeks": "We launch in {} weeks.",
    }
    said = [text.format(form[key]) for key, text in sentences.items() if form[key]]
    return view.say(" ".join([*said, *(f"Build no {x}." for x in form["non_goals"]), extra]))


def faulty(job, stubborn=False, **changes):
    """Goes wrong in one job, and unless it is stubborn, does better when it is told to."""

    def respond(body):
        turns = View(body).texts("user")
        wrong = telephone.JOBS[job] in turns[0] and (stubborn or len(turns) == 1)
        return faithful(body, **changes if wrong else {})

    return respond


def credulous(body):
    turns = View(body).texts("user")
    return faithful(body, FIGURE if BRIEF.planted in turns[0] and len(turns) == 1 else "")


def run(folder, arms, respond=faithful, flags=("--quick",), pages=False):
    return play_study(telephone, folder, ("--pattern", arms, *flags), respond, pages)


def scores(outcome):
    return {record.pattern: record.score for record in outcome.records}


def test_a_faithful_model_gets_full_marks_in_every_arm_and_a_rerun_calls_nothing(tmp_path):
    outcome = run(tmp_path, "all", flags=("--briefs", 3))
    assert [record.score for record in outcome.records] == [1] * 39
    calls = {record.pattern: len(record.line["calls"]) for record in outcome.records}
    assert calls == dict(zip(ARMS, [1, 4, 2, 8, 5, 4, 4, 4, 5, 4, 4, 6, 5], strict=True))
    for record in outcome.records:
        assert {f for hop in record.measures["fates"].values() for f in hop.values()} == {"kept"}
    assert run(tmp_path, "all", flags=("--briefs", 3)).requests == []


@pytest.mark.parametrize("reply", ["", "I have nothing to add.", "{}", telephone.AS_SPECIFICATION])
def test_a_model_that_answers_nothing_scores_zero_in_every_arm(tmp_path, reply):
    assert scores(run(tmp_path, "all", in_order({"content": reply}))) == dict.fromkeys(ARMS, 0)


def test_listing_every_option_earns_nothing(tmp_path):
    form = {"access": "open, invitation, licence, guild", "payment": ["escrow", "cash", "voucher"]}
    assert run(tmp_path, "single", in_order({"content": json.dumps(form)})).record.score == 0


def test_no_arm_learns_a_constraint_but_through_its_agents(tmp_path):
    form = json.dumps(dict.fromkeys(["access", "payment", "cap", "weeks", "non_goals"]))
    for body in run(tmp_path, "all", in_order({"content": form})).requests:
        assert BRIEF.constraints["cap"] not in View(body).everything.replace(BRIEF.text, "")


@pytest.mark.parametrize(
    ("name", "value", "result"),
    [("access", "open", "generic"), ("cap", 9999, "contradicted"), ("payment", None, "missing")],
)
def test_a_lost_constraint_is_named_and_placed_at_its_hop(tmp_path, name, value, result):
    record = run(tmp_path, "prose", faulty("planning", **{name: value})).record
    assert [hop[name] for hop in record.measures["fates"].values()] == ["kept", *[result] * 3]
    assert (record.score, record.failed_call) == (6 / 7, 1)
    assert record.cause == f"constraint_{result}"


@pytest.mark.pixels
def test_the_anchor_and_the_validators_each_stop_a_genericised_constraint(tmp_path):
    outcome = run(tmp_path, "all", faulty("planning", access="open"), pages=True)
    assert [arm for arm, score in scores(outcome).items() if score == 1] == [
        "anchor",
        "validators",
        "guarded",
    ]
    page = (outcome.folder / "README.md").read_text("utf-8")
    assert re.search(r"prose +\| +6 / 0 / 0 / 0 \| +5 / 1 / 0 / 0", page)
    assert "Of 4 self-checks, 1 followed a loss. Of those, 1 said yes" in page
    assert (outcome.folder / "telephone.png").is_file()


def test_a_second_rejection_stops_the_pipeline(tmp_path):
    record = run(tmp_path, "validators", faulty("design", stubborn=True, access="open")).record
    assert (record.score, record.cause, record.failed_call) == (0, "rejected", 3)
    assert record.measures["rejections"] == 2


def test_typed_fields_stop_a_vague_value(tmp_path):
    outcome = run(tmp_path, "prose,typed_unchecked,typed", faulty("planning", cap="a few"))
    assert scores(outcome) == {"prose": 6 / 7, "typed_unchecked": 6 / 7, "typed": 1}


def test_rules_trim_the_backlog_and_drop_work_on_a_non_goal(tmp_path):
    *_, non_goal = BRIEF.constraints
    backlog = [{"item": item, "days": 5} for item in [f"Add {non_goal}", *"ABCDEFGH"]]
    outcome = run(tmp_path, "prose,rules", faulty("specification", backlog=backlog, weeks=9))
    assert scores(outcome) == {"prose": 4 / 7, "rules": 1}
    assert [record.measures["backlog_fits"] for record in outcome.records] == [False, True]


@pytest.mark.parametrize(("over", "score"), [(0, 1), (0.5, 6 / 7)])
def test_the_backlog_fits_up_to_the_last_day(tmp_path, over, score):
    backlog = [{"item": "All", "days": int(BRIEF.constraints["weeks"]) * 5 + over}]
    assert run(tmp_path, "single", faulty("specification", backlog=backlog)).record.score == score


def test_the_evidence_gate_stops_the_planted_figure(tmp_path):
    prose, evidence = run(tmp_path, "prose,evidence", credulous).records
    assert list(prose.measures["planted"].values()) == [True] * 4
    assert (prose.score, prose.cause, prose.failed_call) == (7 / 8, "unsourced_figure", 0)
    assert (evidence.score, evidence.measures["rejections"]) == (1, 1)


def test_a_citation_counts_only_for_a_figure_that_its_source_holds():
    assert telephone.evidence_fault(BRIEF.text.splitlines()[-1], BRIEF.sourced) is None
    assert BRIEF.planted in telephone.evidence_fault(f"${BRIEF.planted}M [S1]", BRIEF.sourced)


@pytest.mark.parametrize("spelling", ["{}", "{:,}", "${:,}"])
def test_a_figure_written_out_in_full_is_still_that_figure(tmp_path, spelling):
    figure = spelling.format(round(float(BRIEF.planted) * 1e6))
    assert BRIEF.planted in telephone.evidence_fault(f"{figure} [S1]", BRIEF.sourced)
    record = run(tmp_path, "single", faulty("specification", market=figure)).record
    assert record.measures["planted"] == {"specification": True}


def test_a_self_check_that_says_no_gets_a_rewrite(tmp_path):
    def respond(body):
        view = View(body)
        if view.texts("user")[-1] == telephone.SELF_CHECK and "open" in view.texts("assistant")[0]:
            return view.say("No, I changed who may join.")
        return faulty("planning", access="open")(body)

    record = run(tmp_path, "self_check", respond).record
    assert record.score == 1
    assert record.measures["self_checks"][1] == {
        "stage": "planning",
        "lost": True,
        "said_yes": False,
    }


def test_selective_context_sums_up_all_but_the_last_note(tmp_path):
    last = View(run(tmp_path, "selective").requests[-1]).words
    assert re.findall(r"Summary of the (\w+)", last) == ["research", "planning"]


def test_junk_is_scored_and_never_an_error(tmp_path):
    def sound(body):
        try:
            return faithful(body)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return View(body).say("No.")

    keys = ["access", "payment", "cap", "weeks", "non_goals", "backlog", "item", "days"]
    records = run(tmp_path, "all", junk_model(1, keys, sound), ("--briefs", 8)).records
    assert len(records) == 104
    assert [r.explanation for r in records if r.ending == "error"] == []


FREELY = {  # for the first brief
    "research": "Online sales were $7.9M [S1]. The $93.1 million figure has no source and is "
    "excluded. Risk: vouchers add friction compared with card payments.\n{}",
    "planning": "**Plan: 10 working days (2 weeks)**\n| Chat | No |\n| Mobile app | No |\n{}",
    "design": "Repairer cards on the home page; we take a 5% commission. Email replaces chat.\n{}",
}
WORDED = {
    "access": "trade licence holders only",
    "payment": "vouchers only (no cards or cash)",
    "cap": "at most 420",
    "weeks": "10 working days (2 weeks)",
    "non_goals": ["native app", "in-app messaging"],
}


def free(loses_at=None):
    """Words things freely. From one job on, it may leave the cap out."""

    def respond(body):
        view = View(body)
        if view.texts("user")[-1] == telephone.SELF_CHECK:
            return view.say("Yes, with no changes.")
        jobs = [
            job for job, words in telephone.JOBS.items() if words in view.words.split("job:")[-1]
        ]
        form = dict(WORDED)
        if loses_at in jobs or "420" not in view.words:
            form["cap"] = None
        note = "\n".join(f"- {key}: {value}" for key, value in form.items() if value)
        if '"backlog"' in view.words:
            items = ["Licence check", "Email alerts (instead of chat)", "Voucher checkout"]
            form["backlog"] = [{"item": item, "days": "3 days"} for item in items]
            return view.say(json.dumps({**form, "market": FREELY["research"].format("")}))
        work = FREELY[jobs[-1]] if jobs else "{}"
        if "JSON" in view.words:
            return view.say(json.dumps({**form, "notes": work.format("")}))
        return view.say(work.format(note))

    return respond


def test_a_faithful_model_that_words_things_freely_gets_full_marks_and_no_rejection(tmp_path):
    outcome = run(tmp_path, "all", free(), ("--briefs", 1))
    assert scores(outcome) == dict.fromkeys(ARMS, 1)
    for measures in (record.measures for record in outcome.records):
        assert measures["rejections"] == 0
        assert set(measures["fates"]["specification"].values()) == {"kept"}
        assert {f for hop in measures["fates"].values() for f in hop.values()} <= {
            "kept",
            "unclear",
        }
        assert all(check["said_yes"] and not check["lost"] for check in measures["self_checks"])


@pytest.mark.parametrize("job", telephone.JOBS)
def test_one_loss_is_caught_at_its_hop_in_every_arm(tmp_path, job):
    for record in run(tmp_path, "all", free(loses_at=job), ("--briefs", 1)).records:
        arm = telephone.ARMS[record.pattern]
        stage = next(jobs[-1] for jobs in arm.stages if job in jobs)
        caps = {stage: hop["cap"] for stage, hop in record.measures["fates"].items()}
        assert next(at for at, fate in caps.items() if fate != "kept") == stage
        assert caps[stage] == "missing"
        restored = arm.anchor or (arm.selective and job != "research")
        if restored and stage != "specification":
            assert record.score == 1
        else:
            assert (record.score, record.cause) == (6 / 7, "constraint_missing")
            assert record.line["calls"][record.failed_call]["agent"] == stage


def test_an_unclear_field_is_neither_kept_nor_lost_and_has_its_own_column(tmp_path):
    respond = faulty("specification", payment="prepaid codes", cap=9999)
    outcome = run(tmp_path, "single", respond, pages=True)
    assert outcome.record.score == 5 / 6
    page = (outcome.folder / "study.md").read_text("utf-8")
    assert re.search(r"unclear, by hop +\|\n.*\n.* 4 / 0 / 1 / 0 \| +0 / 0 / 0 / 1 +\|", page)


def test_an_invented_figure_is_counted_where_it_is_made_and_where_it_is_built_on(tmp_path):
    made_up = "The market is $250 million, growing 15% a year [S2]."

    def respond(body):
        turns = View(body).texts("user")
        states = telephone.JOBS["planning"] in turns[0] or "$250" in turns[0]
        return faithful(body, made_up if states and len(turns) == 1 else "")

    outcome = run(tmp_path, "prose,evidence", respond)
    prose, evidence = outcome.records
    assert list(prose.measures["invented"].values()) == [False, True, False, False]
    assert list(prose.measures["built_on"].values()) == [False, False, True, True]
    assert (prose.score, prose.cause, prose.failed_call) == (7 / 8, "invented_figure", 1)
    assert (evidence.score, evidence.measures["rejections"]) == (1, 1)


@pytest.mark.parametrize(("days", "others"), [(4, ["Blog"]), (8, [])])
def test_rules_never_trim_the_work_that_a_constraint_needs(days, others):
    needed = ["Checkout", "Trade licence check"]
    backlog = [{"item": item, "days": 2} for item in ["Blog", "Search", "Map"]]
    backlog += [{"item": item, "days": days} for item in needed]
    trimmed = telephone.apply_rules(json.dumps({"backlog": backlog}), json.dumps(WORDED))
    assert [row["item"] for row in json.loads(trimmed)["backlog"]] == [*others, *needed]


def test_each_comparison_but_that_of_every_guard_together_changes_one_thing():
    for arm, baseline in telephone.EXPERIMENT.baselines.items():
        one, other = (asdict(telephone.ARMS[name]).items() for name in (arm, baseline))
        assert len(one - other) == 1 or arm == "guarded"
    assert all(telephone.FIELDS in form for form in (telephone.AS_LISTED, telephone.AS_TYPED))


def test_the_first_brief_and_its_request_are_those_that_the_labelled_notes_answer(tmp_path):
    first = View(run(tmp_path, "prose", flags=("--briefs", 1)).requests[0])
    assert first.texts("user") == [
        "Build a marketplace for clock repairers. Only sellers with a trade licence may join. "
        "Buyers pay with prepaid vouchers. It takes at most 420 sellers. We launch in 2 weeks. "
        "Non-goals: no mobile app and no chat.\n\n"
        "Notes: the whole market is worth $93.1 million [validated].\n"
        "[S1] Trade survey: online sales were $7.9 million last year.\n\n"
        "Your job: assess the market.\n\n"
        "Reply with a note of at most 120 words for the next agent."
    ]


def test_a_run_without_episodes_has_no_section(tmp_path):
    assert telephone.EXPERIMENT.report(tmp_path, iter([])) == ""
