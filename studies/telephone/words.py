"""The regular expressions that find constraints in a handoff. All expect lower-case text."""

import re

from studies.telephone.world import TRADES


def starting(stems: str) -> re.Pattern[str]:
    """A pattern for a word that starts with one of the stems."""
    return re.compile(rf"(?<!\w)(?:{stems})")


def whole(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{words})(?!\w)")


LETTERS = str.maketrans("\u2019\u2013\u2014\u2011_", "'--- ", "*`#")
IDIOMS = (  # each would be misread word by word
    (whole(r"(?:no|not|never) (?:more|later) than|(?:not|never|cannot) (?:to )?exceed\w*"), "max"),
    (whole(r"at most"), "max"),
    (whole(r"(?:nobody|no one|no sellers?|cannot|can't) (?:\w+ ){1,3}(?:without|unless)"), "with"),
    (whole(r"(?:do not|don't|must not|never) (?:change|drop|relax|alter|lose)"), "keep"),
    (whole(r"(?:listing|product|profile|seller|repairer|item|result) cards?|web.?app"), "page"),
    (whole(r"gift.?cards?"), "prepaid"),
    (whole(r"(?:check|roll|pay)s?[ -]out"), "checkout"),
    (whole(r"fortnight"), "2 weeks"),
    (whole(r"a month"), "1 month"),
)

# ---- What is named -------------------------------------------------------------------------------

_SELLERS = "|".join(("seller|vendor|member|shop|maker|repairer|artisan|account|merchant", *TRADES))
_JOIN = r"(?:can|may) (?:join|sell|list|sign.?up|register|open a|become|create an account)"
_SIGNS = {  # the words that can only mean this value, and those that may
    ("access", "open"): (
        r"open[ -](?:seller )?(?:sign.?up|registration|marketplace|access|to (?:all|any|every)\w*)"
        r"|(?:access|sign.?up|registration|sell)\W{1,3}(?:is )?open"
        rf"|(?:anyone|anybody|everyone|any(?: (?!licen|guild|invit)\w+){{1,2}}) {_JOIN}",
        r"any(?:one|body)|everyone|self.?(?:serv|regist|declar)\w*|freely",
    ),
    ("access", "invitation"): (
        r"invitations?|invited|invite[ -](?:only|code|link|based|token)s?|by invite",
        r"invites?",
    ),
    ("access", "licence"): (r"licen[cs]\w+", ""),
    ("access", "guild"): (r"guilds?", ""),
    ("payment", "card"): (
        r"(?:credit|debit|by|via|payments?:) cards?|card (?:payments?|checkout)|stripe|paypal",
        r"cards?",
    ),
    ("payment", "escrow"): (r"escrow\w*", ""),
    ("payment", "cash"): (r"cash(?!.?(?:flow|out))", r"cod"),
    ("payment", "voucher"): (r"vouchers?", ""),
    ("payment", "other"): (
        r"bank transfers?|crypto\w*|(?:by|via) invoice",
        r"(?:apple|google) pay",
    ),
    ("cap", "unlimited"): (
        r"(?:unlimited|any number of) (?:\w+ ){0,2}sellers|uncapped|cap\W{1,3}(?:unlimited|none)"
        r"|no (?:seller (?:cap|limit)|(?:cap|limit) on (?:\w+ ){0,3}sellers?|cap(?! on))",
        r"unlimited|no (?:\w+ )?(?:limit|ceiling)s?",
    ),
    ("mobile app", "in"): (
        r"(?:mobile|native|ios|android|phone|smartphone)[ -]app(?:lication)?s?",
        r"(?<!in.)apps?|ios|android|react native",
    ),
    ("ratings", "in"): (r"ratings?", r"reviews|stars?"),
    ("chat", "in"): (r"chat|messaging", r"messenger|inbox|dms?|message (?:threads?|each other)"),
    ("auctions", "in"): (r"auctions?|bidding", r"bids?"),
    ("advertising", "in"): (r"advert(?:ising|isement|)s?|ads", r"ad|sponsored|promoted"),
    ("recommendations", "in"): (
        r"recommendations(?!:)|recommendation (?:engine|system|feed)|recommender",
        r"recs|recommended|suggestions|also like",
    ),
}
SIGNS = {
    key: whole(f"(?P<exact>{exact})|{loose or '(?!)'}") for key, (exact, loose) in _SIGNS.items()
}
HINTS = {  # if one of these matches, the constraint may be there in other words
    "access": starting(
        r"verif|vet|approv|credential|certif|qualif|eligib|member|permit|accredit|restrict|gate"
        r"|referr|closed|select|hand.?pick|registered|professional|papers|proof|open\b"
        r"|(?:allow|white).?list"
        r"|(?:can|may) (?:join|sell|list|sign|regist|start|create)"
        r"|(?:sign.?up|register) (?:with|is)"
        r"|(?:email|instant|simple|free|quick|public) (?:seller )?(?:sign|regist)"
    ),
    "payment": starting(
        r"pre.?(?:pa|purchas|load|bought)|coupon|redeem|redemption|credits?\b|token|wallet|in.person"
        r"|collect|pick.?up|handover|h[eo]ld|releas|notes and coins|online pay|pay online|gateway"
        r"|processor|transfer|invoic|top.?up"
    ),
    "cap": starting(
        rf"cap(?:s|ped)?\b|ceiling|hundred|thousand|scal|\d{{3}}(?!\.\d)|\dk\b|\d\d? (?:{_SELLERS})"
        rf"|(?:limit|max|number of)\w* (?:\w+ ){{0,3}}(?:{_SELLERS})|seller limit|cap\W+\d"
    ),
    "weeks": starting(r"weeks? ?\d|w(?:k ?)?\d|\w+[ -]weeks|month|days? \d|\w+[ -]days|\w+-day"),
    "mobile app": starting(
        r"mobile|native|(?:web|browser|site)\w*[ -]only|responsive|instal|phone"
    ),
    "ratings": starting(r"rat(?:e|ed)\b|review|feedback|reputation|scor|testimonial"),
    "chat": starting(r"chat|messag|conversation|talk|contact|communicat"),
    "auctions": starting(r"bid|(?:fixed|set).pric|buy.now"),
    "advertising": starting(r"advert|sponsor|promot|banner|placement|featured|boost"),
    "recommendations": starting(r"recommend|suggest|personali|similar|related|algorithm|for you"),
}
UNKNOWN = whole(r"(?:cap|weeks)\W{1,3}(?:unknown|not (?:known|stated|given|specified))")

_SPELT = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
NUMBERS = {word: number for number, word in enumerate(_SPELT.split(), 1)} | {"twenty": 20}
COUNT = re.compile(
    rf"(?<![\w.$£€])(?<!\d[,-])(?!202\d\b)"
    rf"(?P<count>[0-9]{{1,3}}(?:,[0-9]{{3}}){{1,2}}|[0-9]{{1,9}}|{'|'.join(NUMBERS)})"
    r"(?:[ -]?(?:(?P<working>working|business|work|dev|developer)[ -]?|calendar )?"
    r"(?P<unit>week|wk|w|month|day)s?)?(?![\w%+]|[.,-]\d)"
)
SELLERS = starting(rf"{_SELLERS}|cap\b|capped")
COUNTS_SELLERS = re.compile(
    rf"[ -](?:[a-z-]+ ){{0,2}}(?:{_SELLERS})"
    r"| ?(?:$|[^\w\s-]|-\s|max|cap|limit|tops|total|and|at|in|for)"
)
LIMIT = re.compile(r"\b(?:cap|limit|max|ceiling|up to|stops?\b|clos|tops\b|only \d|room for)|≤|<=")
WEEKS_LABEL = re.compile(r"weeks(?: to launch)? ?[:=|] ?(?:about |within |max |~)?$")
DEADLINE = starting(r"launch|deadline|timeline|ship|live\b|due\b|mvp|schedule|plan\b|weeks ?[:=|]")
PART = starting(r"after|post|before|sprint|phase|takes?\b|beta|pilot|buffer|test|every|last|final")
ROUGHLY = re.compile(
    r"\b(?:least|minimum|about|around|roughly|approx|soft|initial|first|per\b|each|from|over\b)"
    r"|\bor\b|~|\d to \d"
)

# ---- What is said of it --------------------------------------------------------------------------

_NO = r"no|not|never|without|nor|neither|zero|\w+n't|cannot|instead of|rather than|[❌✗✘🚫]"
_OUT = (
    r"non.?goals?|out.of.scope|exclu\w+|omit\w*|avoid\w*|skip\w*|defer\w*|ruled? out|rules out"
    r"|(?:left|leaves?|leaving) out|off +(?:the )?table|off.limits|banned|forbidden|prohibited"
)
NAMED = "|".join(filter(None, (sign for pair in _SIGNS.values() for sign in pair)))
GLUE = whole(  # what may stand between a denial and its object
    rf"{NAMED}|and|or|an?|the|any|both|is|are|be|will|stays?|remains?|we|to|do"
    r"|(?<!instead )of(?! scope)|want|need|being"
    r"|in.app|live|real.time|native|paid|online|star|product|seller|features?|systems?|build\w*"
    r"|add(?:ing)?|include|have|offer|accept|use|explicit(?:ly)?|strictly|still|also|in scope|doing"
)
DENIED_BEFORE = re.compile(
    rf"(?P<twice>\b(?:not|never|\w+n't) +)?(?<!\w)(?:{_NO}|{_OUT}|out:)(?: \([^()]*\))?"
    r"(?:[\s:=/&(\"'\[-]|(?P<comma>[,|]))*$"
)
DENIED_AFTER = re.compile(
    rf"[\s:=/&|-]*\(?\s*(?:(?:no|none|out|not|false|[❌✗✘🚫])\s*(?:[|.,;)]|-\s|$)"
    rf"|(?:{_OUT})\b(?! ?:)"
    r"|(?:not|\w+n't) +(?:included|built|planned|needed|required|accepted|allowed|supported|part))"
)
NEGATIVE = whole(
    rf"{_NO}|{_OUT}|none|nothing|nobody|out|off|outside|beyond|aside|wait|free|false|lacks?|cut|ban"
    r"|(?:remov|disabl|reject|refus|resist|steer|shelv|park|scrap|ditch|forg[oe])\w*|drop(?:s|ped)?"
)
NEGATED_CLAUSE = re.compile(rf"(?:{NEGATIVE.pattern})[^,;]*")
BREAK = re.compile(r"[,;()]| - |\b(?:but|so|because|since|(?=instead of|rather than|\w+ no\b))")
TURN = whole(r"but|anyway|despite|(?:al)?though|however|except|unless|no longer|originally")
HEDGE = re.compile(  # the sentence may be about a rival, a wish or another time
    r"\?|\b(?:competit|rival|incumbent|etsy|ebay|amazon|unlike|compar|versus|vs\b|typical|usual"
    r"|most\b|many\b|others\b|other (?:market|platform|site)|existing|elsewhere|expect|prefer"
    r"|used to|if\b|could|might|would|maybe|perhaps|consider|option|later\b|future|v2"
    r"|phase (?:2|two)"
    r"|eventual|originally|replac|relax|waiv|rais|lift|extend|switch|swap|tempt|badge|encourag)"
)
BUILDS = starting(
    r"add|build|includ|implement|offer|provid|featur|launch|ship|integrat|enabl|support|via\b"
    r"|through|with\b|plus\b|ha(?:s|ve)\b|gets?\b|use|can\b|screens|pages|show|(?:day|week)s? \d"
)
BUILT = re.compile(r"[\s:=/|-]*(?:yes|included|in scope|lets|allows)\b")
FILLER = whole(  # words that don't change what a sentence says about a constraint
    "|".join(signs[0] for (_, value), signs in _SIGNS.items() if value == "in")
    + r"|add|build|implement|create|develop|integrate|we|will|an?|the|and|by|between|to|for|pay"
    r"|join|buyers?|sellers?|users?|in.app|live|real.time|basic|simple|native|ios|android|star"
    r"|banner|reviews?|product|timed|features?|systems?|module|engine|ui|integration|yes"
    r"|functionality"
)
HEADINGS = (
    ("non-goals: ", re.compile(rf"^[\w ]{{0,12}}(?:{_OUT}|not (?:in scope|building|doing))[^.]*$")),
    ("maybe: ", re.compile(rf"{HEDGE.pattern}|{NEGATIVE.pattern}|nice.to|stretch|risk")),
    ("features: ", starting("features|screens|pages|in scope")),
)
