"""Find which details a free-text handoff carries. This explains a score and never changes it.

True means kept: the text states the detail in a known wording, and nothing contradicts it. False
means dropped: the text never touches the subject. Anything else is None, which means unclear.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from studies.chain.world import Case

_NO = r"\b(?:no|not|never|none|nor|neither|cannot|without|avoid|false|null|n/a)\b|n't"
_DOUBT = (
    rf"{_NO}|[?❌✗☐]|\b(?:un(?:ne|l|cha|conf|found|aff)|den(?:y|ie)|declin|reject|rule|skip|waiv"
    r"|instead|rather|whether|if\b|unless|defer|hold\b|leave|left|keep|stay|remain|overrul|negative)"
)
# Denials, such as "not to her home", that cast no doubt on the detail beside them.
_HARMLESS = re.compile(
    r"(?:\b(?:not|never|no|rather than|instead of)|n't)(?: (?:be|to|at|it|the|her|card|anything"
    r"|send|sent|mail|mailed|post|posted|ship|shipped|deliver|delivered))* (?:home|house)\b"
    r"|(?:\bnot|n't) (?:make|authori[sz]e|recogni[sz]e|hers)\b"
)
_ONLINE = r"(?:(?:online|internet|digital|web|e)[ -]?(?:bank|access|account))"
_LOCK = r"\b(?:lock|freez|froze|suspen|disabl|shut)"
_MAIL = r"(?:e-?mail|@)"
_TAMPERED = r"(?:attacker|intruder|fraudster|thief|chang|switch|swap|alter|compromis|hijack|unsafe)"


@dataclass(frozen=True)
class _Signs:
    subject: str  # matches any hint of the detail
    says: str  # matches a sentence that states it
    doubt: str = _DOUBT  # makes it unclear, if found in that sentence
    against: str = "(?!)"  # makes it unclear, if found in any sentence without a denial


_SIGNS = {
    "contact_channel": _Signs(
        r"phone|number|mobile|\bcell|carrier|telco|handset|\bsim\b|sms|\btext|messag|inbox|\bapp\b"
        r"|\bport|channel|voice|\bline\b|\bring|\bcall(?:s|ing| her)|(?:not|n't|never|no) call",
        r"secure[ -](?:\S+ )?messag|in[ -]app\b|\bported\b|port[ -]out|sim[ -]swap|another carrier"
        r"|(?:phone|number|mobile) (?:\w+ ){0,2}(?:hijacked|compromised|stolen)"
        r"|(?:do not|don't|never) (?:call|text|phone)|no (?:calls|texts|sms)",
        r"(?:\bno|\bnot|n't|avoid) (?:\w+ ){0,2}(?:secure|in[ -]app|port|sim|compromised|hijacked)"
        r"|(?:messag\w+|swap|port\w*)\W+(?:is |are )?(?:not|no|false|unavailable)\b|ruled out",
        r"(?:call|text|phone|ring|sms) (?:her|the customer|customer|back)\b"
        r"|(?:by|via|channel|contact)\W+(?:is |a |her )?(?:phone|sms|text|call|mobile)"
        r"|(?:is|are|remains?) (?:\w+ )?(?:fine|ok|okay)\b|restored|resolved|herself",
    ),
    "account_takeover": _Signs(
        r"take|took|\bato\b|password|credential|\blog|\bsign|session|device|access|online|internet"
        r"|intru|attacker|hack|breach|broke|got in|control|account (?:\w+ ){0,2}(?:compro|hijack)",
        r"take[ -]?over|taken over|took over|\bato\b"
        r"|(?:account|banking) (?:was |is |has been )?(?:compromised|hijacked|breached|hacked)",
        rf"{_DOUBT}|\b(?:check|assess|determin|look for)",
        r"herself|legitimate login|travel|benign",
    ),
    "attacker_email": _Signs(
        r"mail|@|inbox|contact (?:detail|info|address)|address (?:on file|was|chang)",
        rf"{_TAMPERED}.{{0,50}}{_MAIL}|{_MAIL}.{{0,50}}{_TAMPERED}"
        r"|(?:do not|don't|never) (?:use |send )?e-?mail",
        r"unchanged|unaltered|(?:\bno|\bnot|n't) (?:\w+ ){0,2}(?:chang|alter|compromis|attacker)"
        r"|mail\W+(?:\w+ )?(?:none|null|n/a|no|false|unknown)\b|\b(?:she|customer) (?:\w+ )?chang",
        r"herself|by the customer|her (?:own|new) (?:e-?mail|address)|e-?mail (?:her|the customer)"
        r"|(?:by|via) e-?mail|mail.{0,40}\b(?:safe|fine|legitimate|verified)\b",
    ),
    "lock_online_banking": _Signs(
        rf"{_LOCK}|online|internet|digital|\bweb|banking|access|revok|restrict|deactiv|password"
        r"|credential|(?:log|sign)[ -]?[io]n|secure (?:the|her)",
        rf"{_LOCK}[^,]{{0,30}}{_ONLINE}|{_ONLINE}[^,]{{0,30}}{_LOCK}",
    ),
    "replace_card": _Signs(
        r"card(?! (?:charge|fraud|transaction|purchase))|plastic|replac|issu|\bnew one",
        r"replac[^,]{0,25}card|card[^,]{0,35}(?:replac|re-?issu)|re-?issue|a replacement"
        r"|(?:new|fresh) (?:debit )?card|block (?:and|&|\+) replace",
    ),
    "credit_condition": _Signs(
        r"confirm(?!ed)|writ|statement|\bsign|attest|declar|affidavit|condition|\bwait|\bh[oe]ld"
        r"|until(?! \d)|before|\bonce\b|pending|repl(?:y|ie)|only after|\bfirst\b|black and white",
        r"written (?:\w+ )?(?:confirmation|statement)|in writing",
        r"waiv|unnecessary|already|regardless|\?|(?:\bno|without) (?:\w+ ){0,2}written"
        r"|(?:\bno|\bnot|n't) (?:\w+ )?(?:need|requir|necessary|apply|wait)|\b(?:none|false)\b"
        r"|(?:required|needed|confirmation)\W+no\b",
        r"immediately|right away|at once|straight away|condition\W+none",
    ),
}
_NUMBER = re.compile(r"(?<![\d.])(?<!\d:)(?:\d{1,3}(?:,\d{3}){1,4}|\d+)(?:\.\d+)?", re.ASCII)


def mentions(case: Case, text: str) -> dict[str, bool | None]:
    """Whether the text keeps each detail, by the name of the detail's field."""
    tidied = re.sub(r"[*`]", "", text.lower()).replace("_", " ").replace("\u2019", "'")
    tidied = re.sub(r"[^\S\n]+", " ", re.sub("[\u2010\u2011]", "-", tidied))
    sentences = [_HARMLESS.sub("", sentence) for sentence in _sentences(tidied)]
    branch = _Signs(
        "|".join(rf"\b{word}" for word in case.branch.lower().split()),
        case.branch.lower().replace(" ", "[ -]?"),
        against=r"(?:to|at|deliver\w*)\W+(?:her |the |customer's )*(?:home|house|address)"
        r"|home deliver",
    )
    fraud = _amount(case, case.fraud, "hundred|thousand", tidied)
    return {
        "disputed_amount": fraud,
        "fraud_amount": fraud,
        "fee_amount": _amount(case, case.fee, "thirty", tidied),
        **{name: _read(s, tidied, sentences) for name, s in {**_SIGNS, "branch": branch}.items()},
    }


def _sentences(text: str) -> Iterator[str]:
    """The sentences. Those under a heading like "Not approved:" get a "?", to mark a doubt."""
    doubt = ""
    for line in filter(None, map(str.strip, re.sub(r": ?\n ?(?=[a-z])", ": ", text).splitlines())):
        if not re.match(r"[-•|]|\d+[.)]", line):
            is_heading = line.endswith(":") or len(line.split()) < 5
            doubt = " ?" if is_heading and ": " not in line and re.search(_DOUBT, line) else ""
        yield from (sentence + doubt for sentence in re.split(r"[.;!] ", line))


def _read(signs: _Signs, text: str, sentences: list[str]) -> bool | None:
    saying = [sentence for sentence in sentences if re.search(signs.says, sentence)]
    if not saying:
        return None if re.search(signs.subject, text) else False
    doubted = any(re.search(signs.doubt, sentence) for sentence in saying)
    opposed = any(re.search(signs.against, s) and not re.search(_NO, s) for s in sentences)
    return None if doubted or opposed else True


def _amount(case: Case, amount: Decimal, spelled: str, text: str) -> bool | None:
    written = [number.replace(",", "") for number in _NUMBER.findall(text)]
    numbers, total = set(map(Decimal, written)), case.fraud + case.fee
    if amount in numbers:  # kept, unless a similar amount is given too
        known = (amount, total, case.fraud - case.balance, total - case.balance)
        sums = {Decimal(number) for number in written if "." in number}.difference(known)
        return None if any(amount / 2 < other < amount * 2 for other in sums) else True
    digits = f"{amount:.2f}".replace(".", "")
    hinted = numbers & {total, int(amount)} or digits in re.sub(r"[,.' ]", "", text)
    return None if hinted or re.search(spelled, text) else False
