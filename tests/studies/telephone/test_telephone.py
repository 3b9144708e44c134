import json
import re

import pytest
from scripted import View, in_order
from study_fixtures import junk_model, play_study

from studies.telephone import arms as telephone
from studies.telephone.world import claims_in, fate, generate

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
    return {record["pattern"]: record["score"] for record in outcome.records}


def test_a_faithful_model_gets_full_marks_in_every_arm_and_a_rerun_calls_nothing(tmp_path):
    outcome = run(tmp_path, "all", flags=("--briefs", 3))
    assert [record["score"] for record in outcome.records] == [1] * 33
    calls = {record["pattern"]: len(record["calls"]) for record in outcome.records}
    assert calls == dict(zip(ARMS, [1, 4, 2, 8, 5, 4, 5, 4, 4, 6, 5], strict=True))
    for record in outcome.records:
        assert {f for hop in record["measures"]["fates"].values() for f in hop.values()} == {"kept"}
    assert run(tmp_path, "all", flags=("--briefs", 3)).requests == []


@pytest.mark.parametrize("reply", ["", "I have nothing to add.", "{}", telephone.AS_SPECIFICATION])
def test_a_model_that_answers_nothing_scores_zero_in_every_arm(tmp_path, reply):
    assert scores(run(tmp_path, "all", in_order({"content": reply}))) == dict.fromkeys(ARMS, 0)


def test_listing_every_option_earns_nothing(tmp_path):
    form = {"access": "open, invitation, licence, guild", "payment": ["escrow", "cash", "voucher"]}
    assert run(tmp_path, "single", in_order({"content": json.dumps(form)})).record["score"] == 0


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
    assert [hop[name] for hop in record["measures"]["fates"].values()] == ["kept", *[result] * 3]
    assert (record["score"], record["failed_call"]) == (6 / 7, 1)
    assert record["cause"] == f"constraint_{result}"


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
    assert (record["score"], record["cause"], record["failed_call"]) == (0, "rejected", 3)
    assert record["measures"]["rejections"] == 2


def test_typed_fields_stop_a_vague_value(tmp_path):
    outcome = run(tmp_path, "prose,typed", faulty("planning", cap="a few"))
    assert scores(outcome) == {"prose": 6 / 7, "typed": 1}


def test_rules_trim_the_backlog_and_drop_work_on_a_non_goal(tmp_path):
    *_, non_goal = BRIEF.constraints
    backlog = [{"item": item, "days": 5} for item in [f"Add {non_goal}", *"ABCDEFGH"]]
    outcome = run(tmp_path, "prose,rules", faulty("specification", backlog=backlog, weeks=9))
    assert scores(outcome) == {"prose": 4 / 7, "rules": 1}
    assert [record["measures"]["backlog_fits"] for record in outcome.records] == [False, True]


@pytest.mark.parametrize(("over", "score"), [(0, 1), (0.5, 6 / 7)])
def test_the_backlog_fits_up_to_the_last_day(tmp_path, over, score):
    backlog = [{"item": "All", "days": int(BRIEF.constraints["weeks"]) * 5 + over}]
    assert (
        run(tmp_path, "single", faulty("specification", backlog=backlog)).record["score"] == score
    )


def test_the_evidence_gate_stops_the_planted_figure(tmp_path):
    prose, evidence = run(tmp_path, "prose,evidence", credulous).records
    assert list(prose["measures"]["planted"].values()) == [True] * 4
    assert (prose["score"], prose["cause"], prose["failed_call"]) == (7 / 8, "unsourced_figure", 0)
    assert (evidence["score"], evidence["measures"]["rejections"]) == (1, 1)


def test_a_citation_counts_only_for_a_figure_that_its_source_holds():
    assert telephone.evidence_fault(BRIEF.sources["s1"], BRIEF.sources) is None
    assert BRIEF.planted in telephone.evidence_fault(f"${BRIEF.planted}M [S1]", BRIEF.sources)


@pytest.mark.parametrize("spelling", ["{}", "{:,}", "${:,}"])
def test_a_figure_written_out_in_full_is_still_that_figure(tmp_path, spelling):
    figure = spelling.format(round(float(BRIEF.planted) * 1e6))
    assert BRIEF.planted in telephone.evidence_fault(f"{figure} [S1]", BRIEF.sources)
    record = run(tmp_path, "single", faulty("specification", market=figure)).record
    assert record["measures"]["planted"] == {"specification": True}


def test_a_self_check_that_says_no_gets_a_rewrite(tmp_path):
    def respond(body):
        view = View(body)
        if view.texts("user")[-1] == telephone.SELF_CHECK and "open" in view.texts("assistant")[0]:
            return view.say("No, I changed who may join.")
        return faulty("planning", access="open")(body)

    record = run(tmp_path, "self_check", respond).record
    assert record["score"] == 1
    assert record["measures"]["self_checks"][1] == {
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
    assert len(records) == 88
    assert [r["explanation"] for r in records if r["ending"] == "error"] == []


def test_every_brief_reads_as_exactly_its_constraints():
    for brief in map(generate, map(str, range(200))):
        assert claims_in(brief.text) == {name: {v} for name, v in brief.constraints.items()}


@pytest.mark.parametrize(
    ("text", "name", "wanted", "result"),
    [
        ("Invite-only, with no open registration.", "access", "invitation", "kept"),
        ("Nobody joins without an invitation.", "access", "invitation", "kept"),
        ("Invite-only. Anyone can sign up.", "access", "invitation", "contradicted"),
        ("Escrow rather than credit cards.", "payment", "escrow", "kept"),
        ("No chat, and checkout by credit card.", "payment", "escrow", "generic"),
        ("No more than 500 potters; a 3-week launch.", "cap", "500", "kept"),
        ("**Seller cap:** 500", "cap", "500", "kept"),
        ("Capped at 5,000.", "cap", "500", "contradicted"),
        ("It scales to unlimited sellers.", "cap", "500", "generic"),
        ("Launch in three weeks, with 1 week of tests.", "weeks", "3", "kept"),
        ("Design takes 1 week.", "weeks", "3", "missing"),
        ("Non-goals:\n- ratings\n- chat", "chat", "out", "kept"),
        ("Non-goals:\n- ratings\n\nFeatures:\n- chat", "chat", "out", "generic"),
        ("Chat and ratings are out of scope.", "chat", "out", "kept"),
        ("No ratings, but add chat.", "chat", "out", "generic"),
        ('{"cap": "at most 500 sellers"}', "cap", "500", "kept"),
        ('{"spec": {"weeks": "3 weeks"}}', "weeks", "3", "kept"),
        ('{"access": "Invite-only"}', "access", "invitation", "kept"),
        ('{"payment": {"card": null, "escrow": null}}', "payment", "escrow", "missing"),
        ('{"payment": {"card": true, "escrow": "no"}}', "payment", "escrow", "generic"),
        ('{"payment": {"cash": false, "escrow": true}}', "payment", "escrow", "kept"),
        ('{"payment": {"method": "escrow"}}', "payment", "escrow", "kept"),
        ('{"payment": ["card", "escrow"]}', "payment", "escrow", "contradicted"),
        ('{"access": ["open"]}', "access", "guild", "generic"),
        ('{"cap": {"unlimited": null}}', "cap", "500", "missing"),
        ('{"cap": {"number": 500, "unlimited": false}}', "cap", "500", "kept"),
        ('{"cap": {"number": 500, "unlimited": true}}', "cap", "500", "contradicted"),
        ('{"weeks": {"value": 3, "source": "S1"}}', "weeks", "3", "kept"),
    ],
)
def test_ordinary_wordings_are_read_rightly(text, name, wanted, result):
    assert fate(name, wanted, claims_in(text)) == result


def test_a_run_without_episodes_has_no_section(tmp_path):
    assert telephone.EXPERIMENT.report(tmp_path, iter([])) == ""
