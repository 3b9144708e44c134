# ruff: noqa: RUF001
"""The words that change what an answer says.

Units are an open class (days, chairs, 个工作日), so no list could hold them. The words that scale,
negate or hedge are few in each language, so those are listed, and any other word is a unit.
"""

import re
import unicodedata


def folded(text: str) -> str:
    """Without case or accents."""
    marked = unicodedata.normalize("NFKD", text.casefold())
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", marked))


def _words(whole: str, anywhere: str = "") -> re.Pattern[str]:
    """Matches folded text. `*` is any ending, and `anywhere` is for scripts without spaces."""
    letter = r"[^\W\d_]|[\u0900-\u0dff]"  # an Indic vowel sign is no \w
    words = "|".join(folded(whole).replace("*", f"(?:{letter})*").split())
    parts = [f"(?<!{letter})(?:{words})(?!{letter})", *folded(anywhere).split()]
    return re.compile("|".join(parts))


COUNTING = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty",
)

# Multiples, parts, the small coins of a currency, and numbers in words.
SCALE = _words(
    " ".join(COUNTING)
    + r"""
    (thir|for|fif|six|seven|eigh|nine)ty tens hundred* thousand* thou grand(?!\stotal) dozen* doz dz
    gross scores? myriads? lakhs? lacs? crores? cr arab half halves thirds? quarters? fourths?
    (fif|six|seven|eigh|nin|ten|eleven|twelf|[a-z]+teen|[a-z]+tie)ths? ths twice double[d]? triple*
    squared cubed factorial pi π fold times(?=\s\w) power root percentile permille bps? basis
    (m|b|tr|quadr|z)il+i?[jhy]?(o|a[nor]|un|wn)* mil mill? mille mila mils miles(?=\sde) milers?
    mil[ij]?oon* millier* miliyoni mio mrd mia md mds mln mld mlrd bn bln bil bill(?=\W?$) mn tn trn
    tsd tys tis tausend* hundert* dutzend* duizend* honderd* dozijn tusen* tusind* tuhat* hundra
    hundre hundrede dussin tysi* tisíc* tisuć* hiljad* ezer mii mie bin yüz ribu rb juta jt ratus
    lusin nghìn ngàn triệu tỷ tỉ trăm libo elfu laki tūkst* cien ciento[s]? cento cem centaine*
    docena* dúzia* douzaine* dozzin* tuzin* düzine medi[oa] mei[oa] demie?s? mezz[oa] (ein)?halb*
    tercios? terços? tiers terz[oi] drittel viertel [cq]uart[oi]?s? pół buçuk setengah rưỡi
    [a-z]+illion* halved multiplied divided
    duisend mjd trln bio bilj milj mljrd trilj tril tri bi tr mlr hilj tuh þús* tisoč mijë ming
    cents? ct cts ¢ centavo* céntimo* centime* centesim* penny pennies pence dimes? nickels? paise
    paisa øre öre rappen grosz* kuruş sen fils kobo ‰ ‱
    тыс* тис* хил* хиљад* мил+[иь]?[оая]* мільйон* мільярд* млн млрд трлн трил* сот* сто дюжин*
    десят* половин* трет* четверт* коп копе* копі* цент цент(а|ов) к м(?=\s\w)
    мільён* трыл* бил билион* мил милиј* милј илјад* млд мың миң мянга сая тэрбум τρισ*
    հազար միլի* տրիլի* մլն մլրդ ათასი მილი(ონ|არდ)* ტრილიონ* მლნ მლრდ ሺ ሚሊዮን ቢሊዮን
    ترليون تریلیون ٹریلین کھرب טריליון करोड अब्ज ट्रिलियन અબજ ਹਜ਼ਾਰ ਲੱਖ ਕਰੋੜ ਅਰਬ பில்லியன்
    మిలియన్* బిలియన్* వేయి ಮಿಲಿಯನ್ ಬಿಲಿಯನ್ ദശലക്ഷം ബില്യൺ දහස මිලියන බිලියන
    χιλ χιλιάδ* εκ εκατ* δισ* μισ[όή]
    ألف الف آلاف الاف ألفا مليون* ملايين مليار* بليون* تريليون* مائة مئة و?نصف ثلث ربع فلس قرش هللة
    هزار میلیون میلیارد ہزار لاکھ کروڑ ارب אלף אלפים מיליון מיליארד מאות ו?חצי אגורות
    सौ हज़ार हजार लाख करोड़ कोटी अरब खरब मिलियन बिलियन दर्जन आधा तिहाई पैसे হাজার লাখ লক্ষ কোটি
    ஆயிரம் லட்சம் கோடி மில்லியன் వేలు వేల లక్ష* కోట్* ಸಾವಿರ ಲಕ್ಷ ಕೋಟಿ ആയിരം ലക്ഷം കോടി હજાર લાખ કરોડ
    """,
    r"""[〇一二两兩三四五六七八九十百万萬亿億兆半倍打割成折角毛厘] 千(?![克米瓦卡]) 美分
    分(?![钟鐘間]) ダース セント (?<![가-힣])[십백천만억조] 센트 반$
    ร้อย พัน หมื่น แสน ล้าน ครึ่ง โหล สตางค์ ພັນ ແສນ ລ້ານ ពាន់ លាន ထောင် သောင်း သိန်း သန်း""",
)

NEGATION = _words(
    r"""not no non never neither nor none nothing cannot [a-z]+n't isnt except* exclud* wrong
    incorrect false invalid unavailable ineligible nicht kein* nein pas não nao nie niet inte ikke
    değil bukan tidak không не нет ні ليس لا नहीं לא ❌ ✗ ✘ ❎ 🚫""",
    "[不非否没沒] ない なく ません 아니 아닌 아님 ไม่",
)

# A second candidate, or a doubt about the first.
HEDGE = _words(
    r"""or either maybe perhaps possibly probably likely might unless otherwise else depend*
    alternatively versus vs wait actually correction guess unsure uncertain unclear
    tentative* unconfirmed scratch retract* withdrawn i\s(think|believe)
    o(?!') ou oder oppure lub albo eller nebo veya atau hoặc vielleicht quizás? talvez
    или либо або чи ή أو یا או या अथवा \? ¿ ؟ 🤔 ❓""",
    "或 还是 還是 可能 または 又は かも 또는 혹은 หรือ",
)

# A bound or a further sum: the number is then not the answer itself.
BOUND = _words(
    r"""plus minus negative less more fewer greater higher lower least most max maximum minimum over
    under above below upwards? (and|&)\s(up|change) something odd ish if but however could
    onwards? short\sof
    más menos mais moins meno più mehr weniger mindestens höchstens négatif negativ*
    более больше менее меньше минус плюс с\sлишним""",
    "以上 以下 未満 [多余餘负負] 至少 マイナス 이상 이하 미만",
)
