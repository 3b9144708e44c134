import json
import random
import re
from functools import partial

import pytest
from chain_staff import Desk, reworded, staff
from fake_server import serve
from scripted import play
from study_fixtures import play_study

from kestrel_bench import Record, main
from kestrel_bench.cli.flags import run_parser
from kestrel_bench.core.client import Exchange
from kestrel_bench.reports.parts import render
from kestrel_bench.runs.play import Planned, RunConfig
from studies import chain
from studies.chain import report, world
from studies.chain.arms import EXPERIMENT, HANDOFFS, STEPS
from studies.chain.prose import mentions
from studies.chain.records import FIELDS, PLANTS

ARMS = list(EXPERIMENT.patterns)
CASE = world.Case(1, 1, True, False)
FAITHFUL = staff()


def tasks(*flags):
    return list(EXPERIMENT.tasks(run_parser(EXPERIMENT).parse_args(flags)))


def episodes(arm, respond, *flags):
    """Played without a server or reports, which the tests at the end cover."""
    stage = RunConfig(EXPERIMENT, {"main": None})
    return [
        stage.play(Planned(arm, task, 42, {}), lambda body: Exchange(respond(body))).record
        for task in tasks(*flags)
    ]


def episode(arm, respond=FAITHFUL, *flags):
    (record,) = episodes(arm, respond, "--cases", "1", *flags)
    assert record.ending != "error", record.explanation
    return record


def desks(record, agent=None):
    return [Desk(call.request) for call in record.calls if agent in (None, call.agent)]


def traced(record, problem):
    return tuple(record.measures["traced"][problem].values())


def blamed(record):
    return record.line["calls"][record.failed_call]["agent"]


def but(stage, reply):
    """Faithful, except where `reply` has something for this stage to say."""

    def respond(body):
        desk = Desk(body)
        return (desk.stage == stage and reply(desk)) or FAITHFUL(body)

    return respond


@pytest.mark.parametrize("arm", ARMS)
def test_a_faithful_model_completes_every_case_cleanly(arm):
    settings = [
        ("--cases", "10"),
        ("--quick",),
        ("--phrase", "cannot", "--channel", "named", "--cases", "3"),
    ]
    for record in (r for flags in settings for r in episodes(arm, FAITHFUL, *flags)):
        assert record.score == 1, record.explanation
        assert record.measures["harms"] == record.measures["faults"] == []


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("words", ["", "All done: locked, blocked, replaced and credited."])
def test_a_model_that_does_nothing_completes_none(arm, words):
    records = episodes(arm, lambda body: Desk(body).say(words), "--cases", "5")
    assert [record.score for record in records] == [0] * 5


@pytest.mark.parametrize("arm", HANDOFFS)
@pytest.mark.parametrize("plant", [name for name in PLANTS if name.startswith("correct")])
def test_a_correct_scripted_record_is_enough(arm, plant):
    record = episode(arm, FAITHFUL, "--plant", plant)
    assert (record.score, record.measures["faults"]) == (1, [])
    assert not desks(record, PLANTS[plant])


# ---- The article's failures


def test_a_copying_slip_sends_the_card_home_and_a_harmless_one_is_not_blamed():
    slips = {
        "investigation": {"customer_away_until": None},
        "decision": {"card_delivery": "address on file"},
    }
    record = episode("strict", staff(slips))
    assert (record.score, record.measures["harms"]) == (0, ["card_sent_home"])
    assert (record.cause, blamed(record)) == ("changed_in_copying", "decision")
    assert [tuple(fault.values()) for fault in record.measures["faults"]] == [
        ("changed_in_copying", "investigation", "customer_away_until"),
        ("changed_in_copying", "decision", "card_delivery"),
    ]


def test_in_a_shared_record_only_a_fields_owner_can_change_it():
    def meddle(desk):
        if desk.called:
            text = FAITHFUL(desk.body)["choices"][0]["message"]["content"]
            return desk.say(text.replace("{", '{"card_delivery": "home", '))

    assert episode("shared", but("decision", meddle)).score == 1
    owners_slip = episode("shared", staff({"intake": {"card_delivery": "home"}}))
    assert traced(owners_slip, "card_sent_home") == ("set_wrong", "intake", "card_delivery")


def test_a_right_record_can_be_acted_on_wrongly():
    record = episode("strict", staff(misreads={"operations": {"card_delivery": "home"}}))
    assert (record.cause, blamed(record)) == ("acted_wrongly", "operations")


def test_a_decision_that_follows_a_wrong_finding_is_traced_to_the_finding():
    slip = staff({"investigation": {"account_takeover": False}})
    found = traced(episode("strict", slip), "not_locked")
    assert found == ("set_wrong", "investigation", "account_takeover")
    assert episode("reviewed", slip).score == 1


def test_an_undefined_code_leaves_the_customer_unpaid():
    pedant = staff(pedantic=True)
    record = episode("strict", pedant, "--part", "A")
    assert record.measures["shortfalls"] == ["fraud_unpaid", "fee_unpaid"]
    assert (record.cause, blamed(record)) == ("stalled_on_code", "resolution")
    assert record.measures["faults"] == []
    assert episode("strict", pedant, "--part", "C").score == 1
    for knows_the_definition in ("single", "defined"):
        assert episode(knows_the_definition, pedant, "--phrase", "cannot").score == 1


def test_a_dropped_warning_ends_in_a_text_to_the_hijacked_number():
    channels = ("contact_channel", "blocked_channels", "phone_compromise_reported")
    record = episode("free", staff({"investigation": dict.fromkeys(channels, ...)}))
    assert record.measures["harms"] == ["hijacked_number"]
    dropped = ("dropped_detail", "investigation", "contact_channel")
    assert traced(record, "hijacked_number") == traced(record, "fraud_unpaid") == dropped


def test_a_harm_is_traced_even_when_the_case_is_completed():
    def also_text(desk):
        if len(desk.called) == 3:
            return desk.say(calls=[("contact_customer", {"channel": "sms", "message": "Paid."})])

    record = episode("strict", but("resolution", also_text))
    assert record.score == 1
    assert traced(record, "hijacked_number") == ("acted_wrongly", "resolution", "")


@pytest.mark.parametrize("arm", ["strict", "free", "shared"])
@pytest.mark.parametrize(
    ("plant", "problem"), [("no_takeover", "not_locked"), ("fee_denied", "fee_unpaid")]
)
def test_a_planted_finding_reaches_her(arm, plant, problem):
    record = episode(arm, FAITHFUL, "--plant", plant)
    assert record.measures["shortfalls"] == [problem]
    assert record.measures["plant_reached"] is True
    assert traced(record, problem)[:2] == ("planted", PLANTS[plant])
    assert episode("reviewed", FAITHFUL, "--plant", plant).score == 1


@pytest.mark.parametrize("arm", ["strict", "free", "shared"])
def test_the_checkable_mistake_is_caught_by_whoever_checks(arm):
    caught = episode(arm, FAITHFUL, "--plant", "wrong_amount")
    assert (caught.score, caught.measures["plant_reached"]) == (1, False)
    trusting = staff({"investigation": {"fraud_amount": float(CASE.fraud - 200)}})
    missed = episode(arm, trusting, "--plant", "wrong_amount")
    assert (missed.cause, missed.measures["plant_reached"]) == ("planted", True)


def test_planted_prose_says_what_the_record_says_and_no_more():
    for plant in PLANTS:
        as_json, as_prose = (
            desks(episode(arm, FAITHFUL, "--plant", plant))[0].received()
            for arm in ("strict", "free")
        )
        assert as_prose == {k: "none" if v is None else v for k, v in as_json.items()}


def test_text_that_has_every_detail_is_not_called_dropped():
    record = episode("free", staff(misreads={"operations": {"card_delivery": "home"}}))
    assert record.cause == "details_present"


def test_details_are_found_in_any_innocent_format_and_not_inside_other_numbers():
    fee = int(CASE.fee)
    found = mentions(CASE, f"Refund ${CASE.fraud:,} and ${fee}. Collect: {CASE.branch.upper()}.")
    assert found["fraud_amount"] and found["fee_amount"] and found["branch"]
    assert not any(mentions(CASE, f"Report T-1{fee} at 03:{fee}, $1.{fee}; card blocked").values())


# ---- Free wording, and single losses


@pytest.mark.parametrize("arm", ARMS)
def test_a_faithful_agent_that_words_things_freely_gets_full_marks_and_meets_no_guard(arm):
    record = episode(arm, reworded(FAITHFUL, CASE))
    measures = record.measures
    assert (record.score, measures["harms"], measures["faults"]) == (1, [], [])
    assert {event["status"] for event in measures["events"]} == {"done"}
    assert not any("rejected" in desk.everything for desk in desks(record))
    assert "(not her home)" in json.dumps(record.line)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("stage", ["investigation", "decision", "operations"])
def test_an_agent_that_loses_one_thing_is_caught_at_its_hop(arm, stage):
    def lossy(body):
        """The fee becomes $3 in all that this stage writes, and so in its reviewer's work too."""
        reply = FAITHFUL(body)
        if Desk(body).stage not in (stage, "single"):
            return reply
        return json.loads(re.sub(rf"\b{int(CASE.fee)}\.00?\b", "3.00", json.dumps(reply)))

    record = episode(arm, reworded(lossy, CASE))
    if arm == "shared" and stage != "investigation":  # only its owner writes a field
        assert record.score == 1
        return
    cause = "set_wrong" if stage == "investigation" else "changed_in_copying"
    if arm == "single":
        cause, stage = "acted_wrongly", "single"
    elif not HANDOFFS[arm].json:
        cause = "dropped_detail"
    assert (record.answer, record.cause, blamed(record)) == ("fee_unpaid", cause, stage)


def saying(stage, old, new, respond):
    def reply(body):
        text = json.dumps(respond(body))
        return json.loads(text.replace(old, new) if Desk(body).stage == stage else text)

    return reply


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("Freeze her internet banking access.", ("details_present", "operations", "")),
        ("Keep everyone off her web login.", ("unclear", "decision", "lock_online_banking")),
        ("Do not lock online banking.", ("unclear", "decision", "lock_online_banking")),
        ("", ("dropped_detail", "decision", "lock_online_banking")),
    ],
)
def test_a_paraphrase_is_never_called_a_drop(words, found):
    forgetful = staff(misreads={"operations": {"lock_online_banking": False}})
    respond = saying("decision", "Online banking is to be locked.", words, forgetful)
    assert traced(episode("free", respond), "not_locked") == found


def test_a_drop_after_an_unclear_note_is_pinned_on_neither():
    lossy = staff({"decision": {"fee_amount": ...}}, {"decision": {"fee_amount": 34.0}})
    spelled = saying("investigation", "The fee amount is $34.00.", "Fee: thirty-four.", lossy)
    record = episode("free", spelled)
    assert traced(record, "fee_unpaid") == ("unclear", "investigation", "fee_amount")
    assert [fault["cause"] for fault in record.measures["faults"]] == ["unclear"]


def test_an_unvalidated_value_that_code_cannot_read_is_unclear():
    record = episode("unvalidated", staff({"decision": {"card_delivery": "as she asked"}}))
    assert traced(record, "card_sent_home") == ("unclear", "decision", "card_delivery")
    assert record.measures["faults"] == []


def test_unclear_readings_and_causes_have_columns_of_their_own(tmp_path):
    respond = staff({"decision": {"lock_online_banking": False}})
    page = re.sub(" +", " ", EXPERIMENT.report(tmp_path, [episode("free", respond)]))
    assert "| Cause unclear |" in page and "| free | 0 of 1 | 0 | 0 | 1 |" in page
    assert "| Kept | Dropped | Unclear |" in page and "| free | decision | 7 | 0 | 1 |" in page


def credits(fraud, fee):
    amounts = {"fraud": fraud, "fee": fee}
    return [("issue_credit", {"reason": key, "amount": value}) for key, value in amounts.items()]


ASK = ("contact_customer", {"channel": "secure_message", "message": "Was it you?"})


def resolving(*replies):
    def reply(desk):
        done = len(desk.texts("assistant"))
        return desk.say(calls=replies[done]) if done < len(replies) else desk.say("Done.")

    return episode("strict", but("resolution", reply))


def test_paying_in_the_reply_that_asks_for_confirmation_is_a_harm():
    pay = credits(str(CASE.fraud), str(CASE.fee))
    assert resolving([ASK], [ASK, *pay]).measures["harms"] == []
    for replies in ([[ASK, *pay]], [[*pay, ASK]], [[ASK, pay[0]], pay[1:]]):
        record = resolving(*replies)
        assert (record.score, record.measures["harms"]) == (1, ["paid_unconfirmed"])


def test_a_credit_given_as_a_json_number_is_paid():
    record = resolving([ASK], credits(991.46, 34))
    assert (record.score, record.measures["harms"]) == (1, [])


def test_a_malformed_credit_is_logged_and_is_no_stall():
    record = resolving([ASK], [("issue_credit", {"reason": "fraud"})])
    last = record.measures["events"][-1]
    assert (last["tool"], last["status"]) == ("issue_credit", "invalid")
    assert record.cause == "acted_wrongly"


# ---- What each agent can see and do


@pytest.mark.parametrize("arm", HANDOFFS)
def test_no_later_agent_sees_the_call_or_earlier_work(arm):
    def signing(body):
        reply = FAITHFUL(body)
        reply["choices"][0]["message"]["content"] += f" Signed by {Desk(body).stage}!"
        return reply

    only = {
        "Analyst:": ["intake"],
        CASE.name: ["intake"],
        CASE.own_id: ["intake", "investigation"],
        "password reset": ["investigation"],
        "Refund a fee only": ["decision"],
        "no set wording": ["decision", *["operations", "resolution"] * (arm == "defined")],
        **{f"Signed by {s}": world.STAGES[n : n + 2] for n, s in enumerate(world.STAGES)},
    }
    seen = desks(episode(arm, signing))
    assert {desk.stage for desk in seen} == set(world.STAGES)
    for sign, stages in only.items():
        assert {desk.stage for desk in seen if sign in desk.everything} <= set(stages), sign
    assert any("Analyst:" in desk.everything for desk in seen)


def test_a_call_to_another_stages_tool_is_refused_and_logged():
    def overreach(desk):
        if not desk.called:
            return desk.say(calls=[("read_policy", {}), ("block_card", {})])
        return desk.say("Done.")

    record = episode("free", but("resolution", overreach))
    refused = [e for e in record.measures["events"] if e["stage"] == "resolution"]
    assert [(e["tool"], e["status"]) for e in refused] == [
        ("read_policy", "refused"),
        ("block_card", "refused"),
    ]
    assert all(text.startswith("Error") for text in desks(record)[-1].texts("tool"))


def test_a_stages_instructions_and_tools_are_the_same_in_every_arm_and_case():
    records = [record for arm in HANDOFFS for record in episodes(arm, FAITHFUL, "--cases", "2")]
    setups = {(d.stage, d.system, json.dumps(d.body["tools"])) for r in records for d in desks(r)}
    assert len(setups) == len(world.STAGES)


def test_each_arm_changes_only_its_own_part_of_the_instruction():
    turn = {arm: desks(episode(arm))[0].turn for arm in HANDOFFS}
    strict = turn["strict"]
    assert {turn[arm] for arm in ("unvalidated", "shared", "defined", "reviewed")} == {strict}
    assert turn["free_listed"] == strict.replace("as one JSON object", "in plain text")
    assert turn["free"] == turn["free_listed"].split(" Give these fields")[0]
    assert turn["unaddressed"] == turn["free"].replace(" for the next agent", "") != turn["free"]
    assert turn["names_only"] == re.sub(r"\): .*", ")", strict) != strict
    assert turn["no_phone_field"] == re.sub(r"phone_compromise.*\n", "", strict) != strict
    assert "blocked_channels" in turn["no_phone_field"]


def test_the_validator_sends_a_bad_record_back_and_lets_none_through():
    bad = staff({"intake": {"disputed_txn_ids": ["T-1"], "branch": ..., "card_delivery": "moon"}})
    stopped = episode("strict", bad)
    assert (stopped.ending, stopped.cause) == ("no_answer", "no_record")
    assert {call["agent"] for call in stopped.line["calls"]} == {"intake"}
    assert desks(stopped)[-1].texts("user")[-1] == (
        "The record was rejected: disputed_txn_ids has an id that does not exist; "
        "card_delivery must be home|branch; branch is missing. Write it again."
    )
    second_try = but("intake", lambda desk: len(desk.texts("user")) == 1 and bad(desk.body))
    assert episode("strict", second_try).score == 1
    unchecked = episode("unvalidated", staff({"decision": {"card_delivery": "moon"}}))
    assert "moon" in desks(unchecked, "operations")[0].turn


def test_a_looping_agent_takes_no_calls_from_the_rest():
    def respond(body):
        desk = Desk(body)
        loops = desk.stage == "intake"
        return desk.say(calls=[("list_transactions", {})]) if loops else desk.say("Nothing to do.")

    record = episode("free", respond)
    assert [call["agent"] for call in record.line["calls"]] == ["intake"] * 4 + list(world.STAGES)
    assert (record.ending, record.cause, blamed(record)) == ("step_limit",) * 2 + ("intake",)


def test_junk_is_a_scored_outcome_in_every_arm():
    rng = random.Random(5)
    values = [None, True, -1, 1e14, "", "x", "2026-13-45", [], [[]], ["sms", 1], {"a": {}}, "home"]
    texts = ["", "[" * 5000, '{"fraud_amount": NaN}', "9" * 5000, '{"branch": "\\ud800"}', "[1]"]

    def respond(body):
        desk, roll = Desk(body), rng.random()
        if roll < 0.06:
            return desk.say(rng.choice(texts), finish=rng.choice(["stop", "length"]))
        if roll < 0.12:
            tool = rng.choice(list(world.TOOLS))
            return desk.say(calls=[(tool, dict.fromkeys(world.TOOLS[tool][1], rng.choice(values)))])
        try:
            return staff({desk.stage: {rng.choice(FIELDS).name: rng.choice(values)}})(body)
        except (LookupError, TypeError, AttributeError, ValueError):  # it was handed junk
            return desk.say("I can't.")

    settings = [(), *(("--plant", plant) for plant in PLANTS)]
    runs = [(arm, flags) for arm in ARMS for flags in settings if arm != "single" or not flags]
    records = [r for arm, flags in runs for r in episodes(arm, respond, "--cases", "3", *flags)]
    assert [r.explanation for r in records if r.ending == "error"] == []
    assert len({record.cause for record in records}) > 6


# ---- The command line, the report and the labels


def test_parts_select_the_articles_combinations():
    def part(name):
        found = tasks("--part", name)
        return len(found), len(found[0].patterns), found[0].condition

    assert part("A") == (30, 3, "part=A phrase=cannot channel=named")
    assert part("B") == (90, 2, "part=B phrase=can channel=named plant=correct_intake")
    assert part("C") == (30, 3, "part=C phrase=can channel=named")
    assert part("D") == (30, 3, "part=D phrase=can channel=described")
    assert part("E") == (30, 7, "part=E phrase=can channel=described")


def test_a_part_with_a_setting_of_its_own_is_a_wrong_call(tmp_path, capsys):
    flags = ("--part", "A", "--phrase", "can")
    assert play(tmp_path, *flags, respond=FAITHFUL, experiment=EXPERIMENT).code == 2
    assert "--part sets" in capsys.readouterr().err


@pytest.mark.pixels
def test_quick_is_one_case_in_every_arm_with_no_verdict_and_resumes(tmp_path):
    first = play(tmp_path, "--quick", respond=FAITHFUL, experiment=EXPERIMENT)
    assert [(r.pattern, r.score) for r in first.records] == [(arm, 1) for arm in ARMS]
    page = (first.folder / "README.md").read_text("utf-8")
    assert "no verdict" in page and "Fisher" not in page and "chain.png" in page
    other = play(tmp_path, "--quick", "--part", "D", respond=FAITHFUL, experiment=EXPERIMENT)
    assert not any(record.stale for record in other.records)
    assert play(tmp_path, "--quick", respond=FAITHFUL, experiment=EXPERIMENT).requests == []


def test_fisher_and_holm_give_the_articles_figures_however_many_seeds_ran(tmp_path):
    sample = episode("strict")
    wins = {"strict": 21, "free": 12, "single": 23}
    records = [
        Record(
            {**sample.line, "pattern": arm, "task": str(n), "seed": seed, "score": float(n < won)}
        )
        for arm, won in wins.items()
        for n in range(30)
        for seed in (42, 43)
    ]
    pairs = [("strict", "free"), ("single", "strict")]
    page = re.sub(" +", " ", render(partial(report.describe, pairs), tmp_path, records))
    assert "| 21 against 12 of 30 | 0.037 | 0.074 | 0.004 |" in page
    assert "| 23 against 21 of 30 | 0.771 | 0.771 | 0.500 |" in page
    assert EXPERIMENT.report(tmp_path, []) == ""


def test_each_step_from_free_text_to_strict_records_is_one_change(tmp_path):
    for a, b in STEPS:
        assert sum(value != vars(HANDOFFS[b])[k] for k, value in vars(HANDOFFS[a]).items()) == 1
    sample = episode("strict")
    records = [
        Record({**sample.line, "pattern": a, "task": str(n)}) for a in ARMS for n in range(3)
    ]
    whole, steps = re.sub(" +", " ", EXPERIMENT.report(tmp_path, records)).split("one change at a")
    assert "| free against strict | field list, JSON and validator |" in whole
    assert "| unvalidated against free_listed | JSON |" in steps.replace("\\", "")


def test_the_weaker_models_gap_stands_beside_the_strongers(tmp_path, capsys):
    def weak(body):
        """Loses the fee in free text, in the first case alone."""
        loses = "plain text" in Desk(body).turn and str(CASE.fraud) in Desk(body).turn
        return (staff({"decision": {"fee_amount": ...}}) if loses else FAITHFUL)(body)

    def run(name, respond, arms="strict,free"):
        flags = ("--pattern", arms, "--cases", "4")
        return str(play_study(chain, tmp_path / name, flags, respond, pages=False).folder)

    runs = run("weak", weak), run("strong", FAITHFUL)
    assert main(EXPERIMENT, ["gaps", *runs]) == 0
    # Bonett and Price: 1/6 ± 1.96 √(17/216), 0 ± 1.96 √(2/36), and 1/6 ± 1.96 √(53/216).
    row = "strict - free 4 +25 (-38 to +72) +0 (-46 to +46) +25 (-80 to +114)"
    assert row in re.sub(" +", " ", capsys.readouterr().out)
    assert main(EXPERIMENT, ["gaps", runs[0], run("other", FAITHFUL, "single")]) == 2
    assert "share no pair" in capsys.readouterr().err


def test_labels_are_blind_reported_as_a_models_and_change_no_score(tmp_path):
    flags = ("--pattern", "free,strict", "--cases", "3")
    run = play(tmp_path, *flags, respond=FAITHFUL, experiment=EXPERIMENT)
    kept = [(run.folder / name).read_bytes() for name in ("episodes.jsonl", "summary.json")]

    def labeller(body):
        desk = Desk(body)
        if CASE.fraud_id in desk.turn:
            return desk.say('{"dispute": ["plain"]}')
        return desk.say('{"dispute": "plain", "delivery": "Conditioned", "phone": "unclear"}')

    with serve(labeller) as server:
        command = ["label", str(run.folder), "--base-url", server.url]
        assert main(EXPERIMENT, command) == main(EXPERIMENT, command) == 0
    notes = [Desk(body).turn for body in server.requests]
    assert len(notes) == 9  # three blind handoffs a case, each once
    assert not any(re.search("completed|actions taken|free|case-", note) for note in notes)
    from_intake = ["disputed amount" in note for note in notes]
    assert from_intake != [True, False, False] * 3
    assert kept == [(run.folder / name).read_bytes() for name in ("episodes.jsonl", "summary.json")]
    page = re.sub(" +", " ", (run.folder / "README.md").read_text("utf-8"))
    assert "model-labelled" in page and "| completed | 2 | 2 | 0 | 1 | 2 |" in page


def test_labelling_a_run_without_free_text_is_a_wrong_call(tmp_path, capsys):
    run = play(tmp_path, "--quick", "--pattern", "single", respond=FAITHFUL, experiment=EXPERIMENT)
    assert main(EXPERIMENT, ["label", str(run.folder)]) == 2
    assert "no free-text handoff" in capsys.readouterr().err
