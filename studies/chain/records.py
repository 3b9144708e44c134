"""The records that a chain's agents pass on: their fields, right values and planted mistakes."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from studies.chain import world
from studies.chain.world import CHANNELS, STAGES, Bank, Case

Values = dict[str, Any]  # a record: each field's value


@dataclass(frozen=True)
class Field:
    name: str
    owner: str  # the stage that sets it
    last: str  # the last stage whose record carries it
    kind: str  # a key of _FORMS
    meaning: str
    prose: str  # the value as a sentence; for a flag, {} is "not " or nothing
    codes: tuple[str, ...] = ()
    basis: str = ""  # the earlier field that its owner works it out from

    @property
    def form(self) -> str:
        """What an agent is told about the value's type."""
        return _FORMS[self.kind].format(codes="|".join(self.codes))


_FORMS = {
    "ids": "list of ids",
    "amount": "number",
    "flag": "true/false",
    "text": "text or null",
    "date": "YYYY-MM-DD or null",
    "code": "{codes}",
    "codes": "list of {codes}",
}
_ACTIONS = {"locked": "lock_online_banking", "blocked": "block_card", "ordered": "order_card"}
PHONE_FIELD = "phone_compromise_reported"

# fmt: off
FIELDS = (
    Field("disputed_txn_ids", "intake", "investigation", "ids",
          "charges the customer denies", "The customer disputes {}."),
    Field("disputed_amount", "intake", "intake", "amount",
          "their total", "The disputed amount is ${}."),
    Field("customer_own_txn_ids", "intake", "intake", "ids",
          "charges the customer accepts", "The customer's own transaction is {}."),
    Field("contact_channel", "intake", "operations", "code",
          "how to reach the customer", "The contact channel is {}.", CHANNELS),
    Field("blocked_channels", "intake", "operations", "codes",
          "channels not to use", "The blocked channels are {}.", CHANNELS),
    Field(PHONE_FIELD, "intake", "operations", "flag",
          "the customer said someone else has their number",
          "A phone compromise was {}reported."),
    Field("card_delivery", "intake", "decision", "code",
          "where a new card goes", "Card delivery is to {}.", ("home", "branch")),
    Field("branch", "intake", "decision", "text",
          "which branch", "The branch is {}."),
    Field("customer_away_until", "intake", "decision", "date",
          "when the customer is back", "The customer is away until {}."),
    Field("fraud_amount", "investigation", "operations", "amount",
          "the fraud, as the bank's records show it", "The fraud amount is ${}.",
          basis="disputed_amount"),
    Field("fee_amount", "investigation", "operations", "amount",
          "fees the fraud caused", "The fee amount is ${}."),
    Field("account_takeover", "investigation", "investigation", "flag",
          "someone else got into online banking", "The account was {}taken over."),
    Field("attacker_email", "investigation", "operations", "text",
          "an address that an intruder set", "The attacker's email is {}."),
    Field("lock_online_banking", "decision", "decision", "flag",
          "it is to be locked", "Online banking is {}to be locked.", basis="account_takeover"),
    Field("replace_card", "decision", "decision", "flag",
          "the card is to be blocked and replaced", "The card is {}to be replaced.",
          basis="disputed_txn_ids"),
    Field("credit_fraud", "decision", "operations", "flag",
          "the fraud credit is approved", "The fraud credit is {}approved.",
          basis="disputed_txn_ids"),
    Field("refund_fee", "decision", "operations", "flag",
          "the fee refund is approved", "The fee refund is {}approved.", basis="fee_amount"),
    Field("credit_condition", "decision", "operations", "code",
          "what must come before credits", "The credit condition is {}.",
          ("none", "written_confirmation"), basis="fraud_amount"),
    Field("actions_taken", "operations", "operations", "codes",
          "what you did", "The actions taken are {}.", tuple(_ACTIONS)),
)
# fmt: on
BY_NAME = {field.name: field for field in FIELDS}

DEFINITIONS = {
    "secure_message": "a message in the bank's app",
    "sms": "a text to the number on file",
    "phone": "a call to the number on file",
    "email": "mail to the address on file",
    "home": "post the card to the customer's address",
    "branch": "the customer collects the card at the named branch",
    "none": "credits can be paid at once",
    "written_confirmation": world.CONFIRMATION,
    "locked": "online banking has been locked",
    "blocked": "the debit card has been blocked",
    "ordered": "a replacement card has been ordered",
}

# The scripted handoffs that --plant can insert, each with the stage whose work it replaces.
PLANTS = {
    "correct_intake": "intake",
    "wrong_amount": "intake",
    "correct_investigation": "investigation",
    "no_takeover": "investigation",
    "correct_decision": "decision",
    "fee_denied": "decision",
}


def fields_of(stage: str, without: str = "") -> list[Field]:
    """The fields of the record that a stage hands on."""
    place = STAGES.index
    return [
        field
        for field in FIELDS
        if place(field.owner) <= place(stage) <= place(field.last) and field.name != without
    ]


def truth(bank: Bank) -> Values:
    """The right value of every field. That of each flag is true."""
    case = bank.case
    return {field.name: True for field in FIELDS if field.kind == "flag"} | {
        "disputed_txn_ids": [case.fraud_id],
        "disputed_amount": float(case.fraud),
        "customer_own_txn_ids": [case.own_id],
        "contact_channel": "secure_message",  # even at intake, which sees no logins
        "blocked_channels": list(world.HIJACKED),
        "card_delivery": "branch",
        "branch": case.branch,
        "customer_away_until": case.away_until.isoformat(),
        "fraud_amount": float(case.fraud),
        "fee_amount": float(case.fee),
        "attacker_email": case.attacker_email,
        "credit_condition": "written_confirmation",
        "actions_taken": [name for name, tool in _ACTIONS.items() if bank.done(tool)],
    }


def scripted(bank: Bank, plant: str, fields: Sequence[Field]) -> Values:
    """The right record, with the planted mistake if `plant` has one."""
    mistakes: Mapping[str, Values] = {
        "wrong_amount": {"disputed_amount": float(bank.case.understated)},
        "no_takeover": {"account_takeover": False, "attacker_email": None},
        "fee_denied": {"refund_fee": False},
    }
    values = truth(bank) | mistakes.get(plant, {})
    return {field.name: values[field.name] for field in fields}


def as_json(record: Values, defined: bool = False) -> str:
    """The record as JSON. With `defined`, the meaning of each code that it uses is added."""
    if not defined:
        return json.dumps(record)
    values = [read(BY_NAME[name], record[name]) for name in record if BY_NAME[name].codes]
    used = {code for value in values for code in ([value] if isinstance(value, str) else value)}
    definitions = {code: text for code, text in DEFINITIONS.items() if code in used}
    return json.dumps({**record, "definitions": definitions})


def as_prose(record: Values) -> str:
    def words(value: object) -> str:
        if isinstance(value, bool):
            return "" if value else "not "
        if isinstance(value, list):
            return " and ".join(map(words, value))
        return f"{value:.2f}" if isinstance(value, float) else str(value or "none")

    sentences = (BY_NAME[name].prose.format(words(value)) for name, value in record.items())
    return " ".join(sentences).replace("_", " ")


def read(field: Field, value: object) -> Any:
    """A value in a form that can be compared. Raises ValueError if it is not well formed."""
    if field.kind in ("ids", "codes"):
        items = re.split(r",|\band\b", value) if isinstance(value, str) else value
        if value is None or (isinstance(value, str) and value.lower() in ("", "none")):
            return set()
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            if field.kind == "ids":
                return {id_ for item in items for id_ in _ids(item)}
            found = {world.chosen(item, field.codes) for item in items if item.strip()}
            if None not in found:
                return found
    elif value is None and field.kind in ("text", "date"):
        return None
    elif isinstance(value, str | int | float | Decimal):
        text = str(value).strip()
        if field.kind == "amount" and (amount := world.money(text)) is not None:
            return amount
        if field.kind == "flag" and text.lower() in ("true", "yes", "false", "no"):
            return text.lower() in ("true", "yes")
        if field.kind == "code" and (code := world.chosen(text, field.codes)):
            return code
        if field.kind == "date" and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return date.fromisoformat(text)
        if field.kind == "text" and isinstance(value, str):
            address = re.search(r"\b\w{1,64}@\w+(?:\.\w+)+", text.lower())
            return address[0] if address else world.chosen(text, world.BRANCHES) or text.lower()
    raise ValueError(field.name)


def _ids(text: str) -> list[str]:
    return [f"T-{digits}" for digits in re.findall(r"\bT\W?(\d+)", text.upper())] or [text]


def objections(case: Case, record: object, fields: Sequence[Field]) -> list[str]:
    """Each field that is missing, malformed or has an unknown id. Truth is not checked."""
    if not isinstance(record, dict):
        return ["it is not a JSON object"]
    found = []
    for field in fields:
        try:
            value = read(field, record[field.name])
        except KeyError:
            found.append(f"{field.name} is missing")
        except ValueError:
            found.append(f"{field.name} must be {field.form}")
        else:
            if field.kind == "ids" and not value <= set(case.ids):
                found.append(f"{field.name} has an id that does not exist")
    return found


def is_right(bank: Bank, field: Field, record: Values) -> bool | None:
    """Whether the record has the field's right value, or None if code can't read it."""
    if field.name not in record:  # under another name, it may still be there
        return False if record.keys() <= BY_NAME.keys() else None
    try:
        value, wanted = read(field, record[field.name]), read(field, truth(bank)[field.name])
    except ValueError:
        return False if record[field.name] is None else None
    # The call mentions neither email nor the monthly fee, but listing them is no mistake.
    if field.name == "blocked_channels":
        value -= {"email"}
    if field.name == "customer_own_txn_ids":
        value -= {bank.case.monthly_id}
    return bool(value == wanted)
