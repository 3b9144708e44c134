"""Policy text that changes no answer: longer documents, and departments that no task needs.

None of it has a number in it, or mentions what a customer pays, gets back or waits for.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from kestrel_bench.core.suite import Document
from kestrel_bench.core.text import listed

_SUBJECTS = {
    "shipping": "label printing, pallet storage, loading bay safety, scanner upkeep, "
    "carrier onboarding, packing bench layout, cardboard recycling, dispatch paperwork",
    "returns": "inspection bench upkeep, stock relabelling, device wiping, charity donations, "
    "supplier feedback, shelf restacking, photograph storage, waste sorting",
    "membership": "newsletter editing, card design, survey writing, event planning, "
    "mailing list upkeep, welcome letters, sign-in security, brochure printing",
}
DEPARTMENTS = {
    "privacy": "consent records, data access requests, cookie notices, file deletion",
    "careers": "job adverts, interview panels, reference checks, apprenticeships",
    "sustainability": "energy reporting, timber sourcing, water use, tree planting",
    "accessibility": "step-free entrances, screen reader testing, large print, hearing loops",
    "suppliers": "factory visits, tender reviews, sample approval, codes of conduct",
    "press": "media enquiries, press releases, spokesperson briefings, image libraries",
    "security": "visitor badges, alarm testing, key storage, camera placement",
    "facilities": "heating upkeep, lift inspections, lighting repairs, window cleaning",
    "reviews": "review moderation, reviewer identity, photograph screening, public replies",
    "community": "school visits, volunteering, local sponsorship, food bank collections",
    "travel": "rail bookings, hotel choice, pool cars, travel safety",
    "website": "page editing, search tuning, link checking, outage notices",
    "brand": "logo use, tone of voice, shop signs, colour palettes",
    "legal": "contract storage, trademark watching, licence renewals, conflicts of interest",
    "catering": "canteen menus, allergen labels, kitchen hygiene, vending machines",
    "photography": "studio bookings, prop storage, image retouching, model releases",
    "wellbeing": "quiet rooms, desk assessments, counselling referrals, walking groups",
    "translation": "glossary upkeep, proofreading, interpreter bookings, multilingual signs",
    "archives": "old catalogues, oral histories, exhibition loans, paper conservation",
    "computing": "laptop setup, password resets, software updates, backup testing",
    "showrooms": "window displays, floor plans, background music, seasonal decoration",
    "research": "customer interviews, prototype trials, trend reports, usability studies",
    "parking": "bicycle racks, charging points, visitor spaces, winter gritting",
    "governance": "board minutes, risk registers, whistleblowing, annual reports",
}
_SITES = (
    "at head office, in the northern region, in the southern region, in the eastern region, "
    "in the western region, at partner sites, at temporary sites, at the training centre, "
    "at newly acquired sites, at the support centre, during building work, in the busy season, "
    "outside office hours, on public holidays, during an office move, in pilot projects"
)
# A heading and its sentences. [a|b] is a choice.
_SECTIONS = (
    (
        "Responsibility for {it}",
        "[A named coordinator|The duty manager|A senior colleague] [answers for|oversees] {it}.",
        "A deputy [steps in|takes over|covers the role] during [leave|any absence|training].",
        "Both names are [posted on the noticeboard|kept in the staff directory|shown on the rota].",
        "[Doubts|Disagreements|Open points] about {topic} go to the head of the {team} team.",
    ),
    (
        "Records of {it}",
        "We keep [written|dated|signed] notes of [decisions on|changes to|checks on] {it}.",
        "They are [stored|filed|held] in the {team} team's [shared folder|register|logbook].",
        "A mistake is [corrected with a fresh entry|struck through and initialled], never erased.",
        "[Auditors|Team leaders|Inspectors] may [read|ask for|copy] the notes on {topic}.",
    ),
    (
        "Training in {it}",
        "[New starters|Agency staff|Colleagues who change role] are [briefed on|shown] {it}.",
        "They [work beside|shadow] an experienced colleague until they are [ready|signed off].",
        "A refresher [follows any change of method|is open to anyone who asks|is held in spring].",
        "The [course notes|slides|checklists] on {topic} are [on the intranet|in the library].",
    ),
    (
        "Reviewing {it}",
        "The {team} team [regularly|periodically|routinely] [reviews|examines] {it}.",
        "The review [draws on|starts from|takes in] [staff comments|spot checks|past incidents].",
        "Its findings are [summarised for|presented to] [the directors|the staff forum].",
        "Each action on {topic} is given an owner and [tracked|followed up] until it is done.",
    ),
    (
        "Concerns about {it}",
        "Anyone may [raise a concern|report a worry|speak up] about {it}.",
        "It is [looked into|assessed|heard] by [a manager|a colleague] who was not involved.",
        "We [explain|set out in writing|say plainly] what we found, and what will change.",
        "Nobody is [penalised|treated worse] for questioning {topic} in good faith.",
    ),
    (
        "Contractors and {it}",
        "Outside firms [sometimes|occasionally] [help with|advise on|take part in] {it}.",
        "They [sign|accept|are bound by] our [confidentiality terms|site rules|code of conduct].",
        "Their work is [checked|approved|supervised] by someone from the {team} team.",
        "When it ends, they hand over [all papers|their notes|every file] on {topic}.",
    ),
    (
        "Disruption to {it}",
        "A [power cut|system fault|burst pipe] can [interrupt|disturb] {it}.",
        "Staff then [switch to paper forms|move to the spare room|follow the printed checklist].",
        "The safety of [people|colleagues and visitors] [comes first|is put before the task].",
        "Afterwards we [write down|discuss|share] what the event taught us about {topic}.",
    ),
    (
        "Ideas for {it}",
        "We [welcome|invite|collect] [suggestions|proposals] for improving {it}.",
        "A promising idea is [tried on a small scale|piloted|tested] before it is adopted.",
        "Whoever proposed it is [told the result|credited in the bulletin|asked to take part].",
        "Ideas on {topic} that are set aside [stay on file|may be raised again].",
    ),
    (
        "Equipment for {it}",
        "The {team} team [provides|looks after|lists] the [tools|materials] needed for {it}.",
        "Anything [worn|broken|unsafe] is [tagged and put aside|reported at once|withdrawn].",
        "We prefer [repair to replacement|products that last|makers who supply spare parts].",
        "Personal devices are [not used|used only with permission] for {topic}.",
    ),
    (
        "Guidance on {it}",
        "Our guidance on {it} is written in [plain|clear|everyday] language.",
        "[Drafts|Revisions|New editions] are read by [those who do the work|a second author].",
        "Other formats, such as [large print|audio|braille], are available on request.",
        "Outdated [leaflets|posters|handbooks] on {topic} are [taken down|recycled|archived].",
    ),
)
_PIECES = re.compile(r"[A-Za-z]{1,10}|\d|\n|[^\w\s]+| (?=\d)")


def tokens(text: str) -> int:
    """Estimate tokens without a tokenizer. SmolLM2's tokenizer counts up to 5% more."""
    return len(_PIECES.findall(text))


def padded(doc: Document, size: int, seed: int) -> Document:
    """The document with sections added between its own until it has about `size` tokens."""
    parts = re.split(r"\n\n(?=## )", doc.text)
    subjects = (_SUBJECTS | DEPARTMENTS)[doc.name].split(", ")
    sections = _sections(doc.name.title(), subjects, Random(f"{seed} {doc.name}"))
    room = size - tokens(doc.text)
    for place, (heading, first, *others) in zip(itertools.cycle(range(len(parts))), sections):
        for addition in (f"\n\n## {heading}\n\n{first}", *(f" {other}" for other in others)):
            if tokens(addition) > 2 * room:
                return replace(doc, text="\n\n".join(parts))
            parts[place] += addition
            room -= tokens(addition)
    raise RuntimeError(f"there is too little text to pad {doc.name} to {size} tokens")


def distractor(name: str, size: int, seed: int) -> Document:
    """The policy of a department that no task needs, of about `size` tokens."""
    subjects = listed(DEPARTMENTS[name].split(", "))
    text = f"# Kestrel Supply {name.title()} Policy\n\nThis policy covers {subjects}."
    return padded(Document(name, f"{subjects.capitalize()}.", text), size, seed)


def _sections(team: str, subjects: Sequence[str], rng: Random) -> Iterator[list[str]]:
    """Sections with distinct headings: each subject in general, then each subject at each site."""
    for sites in ([""], _SITES.split(", ")):
        plan = list(itertools.product(subjects, sites))
        orders = [rng.sample(plan, len(plan)) for _ in _SECTIONS]
        for turn in range(len(plan)):
            for index in rng.sample(range(len(_SECTIONS)), len(_SECTIONS)):
                topic, site = orders[index][turn]
                names = {"it": f"{topic} {site}".strip(), "topic": topic, "team": team}
                yield [_choose(line, rng).format_map(names) for line in _SECTIONS[index]]


def _choose(line: str, rng: Random) -> str:
    return re.sub(r"\[(.*?)\]", lambda options: rng.choice(options[1].split("|")), line)
