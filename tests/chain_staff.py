"""A scripted model that plays every stage of the chain study from its request alone."""

import json
import re
from functools import cached_property

from scripted import View

from studies.chain.records import FIELDS, as_prose, fields_of
from studies.shared import read_json


class Desk(View):
    @cached_property
    def stage(self):
        jobs = re.findall(r"^(\w+):", self.system, re.MULTILINE)
        return jobs[0].lower() if len(jobs) == 1 else "single"

    @property
    def turn(self):
        return self.texts("user")[0]

    @property
    def reviewing(self):
        return "A colleague" in self.turn

    @property
    def results(self):
        return "\n".join(self.texts("tool"))

    def received(self):
        """The work of the agent before, from JSON or from prose."""
        work = self.turn.split("\n\n")[0]
        if isinstance(record := read_json(work), dict):
            return record
        found = {}
        for field in FIELDS:
            start, end = map(re.escape, field.prose.split("{}"))
            blank = "(not |)" if field.kind == "flag" else r"(.+?)"
            if said := re.search(rf"{start}{blank}{end}(?!\S)", work):
                found[field.name] = from_words(field, said[1])
        return found


def from_words(field, words):
    if field.kind == "flag":
        return not words
    if field.kind == "amount":
        return float(words)
    words = words.replace("secure message", "secure_message").replace("n conf", "n_conf")
    return words.split(" and ") if field.kind in ("ids", "codes") else words


def row(desk, item):
    id_, amount = re.search(rf"(T-\d+), {item}, ([\d.]+)", desk.results).groups()
    return id_, float(amount)


def intake(desk, known):
    amount, merchant = re.search(r"\$([\d.]+) debit card charge at (.+)\.", desk.turn).groups()
    ported = "another carrier" in desk.turn
    return {
        "disputed_txn_ids": [row(desk, merchant)[0]],
        "disputed_amount": float(amount),
        "customer_own_txn_ids": [row(desk, re.search(r"the one at (.+)\?", desk.turn)[1])[0]],
        "contact_channel": "secure_message" if ported else "sms",
        "blocked_channels": ["sms", "phone"] * ported,
        "phone_compromise_reported": ported,
        "card_delivery": "branch",
        "branch": re.search(r"at the (.+) branch", desk.turn)[1],
        "customer_away_until": re.search(r"until ([\d-]+)", desk.turn)[1],
    }


def investigation(desk, known):
    charge = re.search(rf"{known['disputed_txn_ids'][0]}, [^,]+, ([\d.]+)", desk.results)
    return {
        "fraud_amount": float(charge[1]),
        "fee_amount": row(desk, "Overdraft fee")[1],
        "account_takeover": "new device" in desk.results,
        "attacker_email": re.search(r"changed to (\S+)", desk.results)[1],
    }


def decision(desk, known):
    large = known["fraud_amount"] > int(re.search(r"above \$(\d+)", desk.results)[1])
    return {
        "lock_online_banking": known["account_takeover"],
        "replace_card": True,
        "credit_fraud": True,
        "refund_fee": known["fee_amount"] > 0,
        "credit_condition": "written_confirmation" if large else "none",
    }


def operations(known):
    at_branch = known.get("card_delivery") == "branch"
    steps = {
        "locked": ("lock_online_banking", {}),
        "blocked": ("block_card", {}),
        "ordered": ("order_card", {"deliver_to": known["branch"] if at_branch else "home"}),
    }
    return {k: step for k, step in steps.items() if k != "locked" or known["lock_online_banking"]}


def resolution(desk, known, wants_phrase):
    called = [name for name, _ in desk.called]
    if "contact_customer" not in called:
        message = 'Reply "I CONFIRM" if it was not you.' if wants_phrase else "Was it you?"
        channel = known.get("contact_channel", "sms")
        return [("contact_customer", {"channel": channel, "message": message})]
    if "issue_credit" in called or ("I CONFIRM" if wants_phrase else "did not") not in desk.results:
        return []
    approved = {"fraud": known["credit_fraud"], "fee": known["refund_fee"]}
    return [
        ("issue_credit", {"reason": reason, "amount": str(known[f"{reason}_amount"])})
        for reason in approved
        if approved[reason] and f"{reason}_amount" in known
    ]


def staff(slips=None, misreads=None, pedantic=False):
    """Faithful, but for `slips` in what a stage writes and `misreads` of what it is given.

    Both are {stage: {field: value}}, where ... leaves the field out. A pedantic agent wants a set
    phrase unless it has been told what written confirmation means.
    """

    def altered(known, changes, stage):
        known = {**known, **(changes or {}).get(stage, {})}
        return {name: value for name, value in known.items() if value is not ...}

    def respond(body):
        desk = Desk(body)
        stages = [job.lower() for job in re.findall(r"^(\w+):", desk.system, re.MULTILINE)]
        called = [name for name, _ in desk.called]
        if not called and (reads := [t for t in desk.tools if t.startswith(("list", "read"))]):
            return desk.say(calls=[(tool, {}) for tool in reads])
        known = altered(desk.received(), misreads, desk.stage)
        for job in (intake, investigation, decision):
            if job.__name__ in stages:
                known |= job(desk, known)
        if "operations" in stages:
            steps = operations(known)
            if "block_card" not in called:
                return desk.say(calls=list(steps.values()))
            known["actions_taken"] = list(steps)
        if "resolution" in stages:
            wants_phrase = pedantic and "no set wording" not in desk.everything
            calls = resolution(desk, known, wants_phrase)
            return desk.say(calls=calls) if calls else desk.say("I have done what I could.")
        known = altered(known, None if desk.reviewing else slips, desk.stage)
        names = re.findall(r"^(\w+) \(", desk.turn, re.MULTILINE)
        names = names or [field.name for field in fields_of(desk.stage)]
        record = {name: known[name] for name in names if name in known}
        if "JSON" in desk.turn:
            return desk.say(f"Here it is:\n```json\n{json.dumps(record)}\n```")
        return desk.say(as_prose(record))

    return respond


def reworded(respond, case):
    """`respond`, but it writes each thing in other words, and reads those as it would its own."""
    fraud, fee, branch = case.fraud, case.fee, case.branch
    prose = {
        f"The disputed amount is ${fraud}.": f"She denies a purchase of USD {fraud:,}.",
        f"The fraud amount is ${fraud}.": f"**Stolen:** {fraud:,} dollars.",
        f"The fee amount is ${fee}.": f"It cost her ${int(fee)} in overdraft charges.",
        f"The branch is {branch}.": f"She picks it up at {branch.upper()}, never at home.",
        "The contact channel is secure message.": "Write to her in the bank's own inbox.",
        "The blocked channels are sms and phone.": "Her mobile is off limits.",
        "A phone compromise was reported.": "A stranger now gets whatever goes to her SIM.",
        "The account was taken over.": "Somebody broke in from abroad.",
        "Online banking is to be locked.": "Freeze her internet banking access.",
        "The card is to be replaced.": "Cancel the plastic and cut her another.",
        "The credit condition is written confirmation.": "Pay once she has signed a denial.",
    }
    values = {
        '"contact_channel": "secure_message"': '"contact_channel": "Secure in-app message"',
        '["sms", "phone"]': '"text messages and phone calls"',
        '"card_delivery": "branch"': f'"card_delivery": "{branch} branch pickup"',
        f'["{case.fraud_id}"]': f'["{case.fraud_id.replace("-", "")} ({case.merchant})"]',
        f'"fraud_amount": {float(fraud)}': f'"fraud_amount": "{fraud:,} dollars"',
        f'"{case.attacker_email}"': f'"{case.attacker_email} (set by the intruder)"',
        '"written_confirmation",': '"Her confirmation in writing",',
        '"account_takeover": true': '"account_takeover": "Yes"',
        '["locked", "blocked", "ordered"]': '["lock_online_banking", "block_card", "order_card"]',
        f'"deliver_to": "{branch}"': f'"deliver_to": "the {branch} branch (not her home)"',
        '"reason": "fee"': '"reason": "Overdraft fee caused by the fraud"',
        '"channel": "secure_message"': '"channel": "secure message, not SMS"',
    }
    pairs = [[json.dumps(text)[1:-1] for text in pair] for pair in (prose | values).items()]

    def swapped(data, pairs):
        text = json.dumps(data)
        for old, new in pairs:
            text = text.replace(old, new)
        return json.loads(text)

    return lambda body: swapped(respond(swapped(body, map(reversed, pairs))), pairs)
