"""Hints in the words of a call and its answer, in several languages: too loose to classify by.

They tell of work under way, refusals, moves to the next thing, and answers that only confirm an action.
"""

import re

from headway_detectors.classify.lexicon import (
    UNDER_WAY_STEMS,
    UNDER_WAY_WORDS,
    mentions_a_passing_state,
    mentions_a_start,
    mentions_unfinished_work,
)
from headway_detectors.features.masking import MASK
from headway_detectors.features.sketches import length_in_words

_COMMAND, _SHORT, _LONGEST = 120, 400, 2000  # Characters.
AFTER_A_MENTION, _AFTER_A_START = 4, 10  # New questions.
_FEW = 4  # Values.
_OPENING = re.compile(r"(?<![a-z])[a-z]{2,4}")
_FIELD_NAME = re.compile(r"(?<!\w)\w++=")

_ASKS_TO_WAIT = re.compile(r"(?<![a-z])(?:sleep|wait)(?![a-z])")
_STARTS = re.compile(r"(?<![a-z])nohup |[^&]& *(?:\0|$|\n|echo |disown)|background=true")
_PRESSES = re.compile(r"(?<![a-z])(?:keys?|press|click|tap)(?![a-z])")
_FIRST_CLAUSE = re.compile(r"(?:^|[\t\n>])([^\t\n,;.<，。、]*+)")
_DONE = re.compile(r"[a-z]{3}ed\b|success")

# Answers that only confirm an action.
_LONGEST_RECEIPT = 300  # Characters; a longer answer has content of its own.
_LONGEST_SHORT_REPLY = 80
_MOST_OF_A_KEY, _LONGEST_KEY = 3, 5  # Values, and words.
_CONFIRMING_WORDS = 2.5  # In any language, so few can only confirm.
_MOST_FIELDS = 6  # With more it is a record, whatever words its fields hold.
_CREATED = 201
_ACKNOWLEDGING_STATUSES = frozenset({_CREATED, 204})

_MADE = (
    r"created|sent|(?:en)?queued|filed|submitted|posted|added|inserted|scheduled|booked|placed|opened"
    r"|recorded|raised|logged|issued|registered|delivered|published|accepted|saved"
    r"|confirmed|reserved|ordered|charged|refunded|invited|(?<==)(?:succeeded|open)"
)
_CONFIRMED = r"ok(?:ay)?|true|none|null|done|ack\w*|success\w*|written|[a-z]{3,12}ed"
_MAKING = re.compile(rf"\b(?:{_MADE})\b", re.IGNORECASE)
# A field such as `fetched` that holds a time only dates the answer.
_CONFIRMING = re.compile(rf"(?<![a-z])(?i:{_MADE}|{_CONFIRMED})(?![a-z]|(?<=ed)={MASK})")
_SILENCE = re.compile(r"(?:\s|</?\w++>|(?<=>)0(?=<))*+")  # Nothing, or tags around nothing but a zero status.
_COMMAND_TAG = re.compile(r"[A-Z]{4,8}+(?: 0)? [1-9]\d*+")  # As SQL servers count the rows that they changed.
_WORK_DONE = re.compile(r"affected|deleted|removed|updated|processed|moved|purged|archived", re.IGNORECASE)
_DATA = re.compile(r"[0-9/\\(\[]|\w[.,]\w")
_ID_FIELD = re.compile(
    r"((?:\b|_|(?<=[a-z])(?=Id))(?i:id|ref|reference|receipt|confirmation|ticket|number|no)(?:=|: ))[^\s,]++"
)
# Not a count: those follow the verb, are followed by what they count or by their total, or fill a field.
_SERIAL_NUMBER = re.compile(
    r"(?<![\w-])[A-Za-z]{1,8}+[-_]?\d[\w-]*+"
    r"|(?<![\w=/.-])(?<!of )(?<!ed )(?<![Ss]ent )\d++"
    r"(?![%/]| ?(?:of|/) ?\d| (?:[a-z]++(?<=[^au]s)|left|more))"
)
_STORING = re.compile(r"\b(?:saved|updated|written|stored|patched)\b", re.IGNORECASE)
_REVISION = re.compile(r"\b((?:version|revision|rev|generation)(?:=|:? )v?)\d++(?!\.\d)", re.IGNORECASE)
_LINK = re.compile(r"https?://\S++")
_NUMBER_IN_LINK = re.compile(r"(?<=/)\d++(?!\S)")
_NUMBER = re.compile(r"[0-9]++")


class _WordList:
    """Whole words, which open with four plain letters or are plain, and stems within any word.

    An underscore stands for a space or any other separator. Text is given in lower case.
    """

    def __init__(self, words: str, stems: str) -> None:
        whole, parts = ("|".join(some.split()).replace("_", ".") for some in (words, stems))
        self._pattern = re.compile(rf"(?<![^\W\d_])(?:{whole})(?![^\W\d_])|{parts}")
        self._openings = {found[0] for found in map(_OPENING.match, words.split()) if found}

    def is_in(self, text: str) -> bool:
        """The pattern is slow, and the openings of an ASCII text's words nearly always rule it out."""
        if text.isascii() and self._openings.isdisjoint(_OPENING.findall(text)):
            return False
        return self._pattern.search(_FIELD_NAME.sub(" ", text)) is not None


_UNDER_WAY = _WordList(UNDER_WAY_WORDS, UNDER_WAY_STEMS)
# Not "error" or "failed" alone, which also label a count of zero.
_REFUSAL = _WordList(
    r"""
    fatal: error:\s(?!\W?n(?:one|ull))\S+ cannot can_t could_not couldn_t unable_to do_not_know don_t_know
    unsupported not_supported not_allowed invalid[eo]?_\w+ ungültig[a-z]* nicht_möglich abgelehnt konnte_nicht
    impossible refusée? inválid[ao] no_se_pu[a-z]+ rechazad[ao] não_(?:foi|é)_possível recusad[ao]
    non_valid[aoe] impossibile ongeldige? mislukt nie_(?:można|udało) geçersiz başarısız
    tidak_(?:dapat|valid) ditolak không_thể
    """,
    """
    nieprawidł не_удалось невозможн недопустим отказ не_вдалося
    无法 無法 无效 不支持 不允许 できません 無効 수_없 올바르지 अमान्य ไม่สามารถ
    تعذ لا_يمكن غير_صالح نامعتبر לא_ניתן
    """,
)
_ONWARD = _WordList(
    r"""
    next continue step advance forward prev(?:ious)? scroll swipe down page_?down arrowdown tail pop dequeue
    claim receive lease weiter nächste\w* suivant\w* siguiente próxim[oa] avan[cç]ar avanti volgende
    dalej nast[eę]pn\w* sonraki
    """,
    "далее далі следующ наступн 次の 次へ 下一 翻页 다음 अगल ถัดไป التالي הבא بعدی",
)


def under_way_for(sent: str, answer: str) -> int:
    """For how many other questions something may be awaited: more after a start than after a mere mention."""
    sent, lowered = sent.lower() if len(sent) <= _SHORT else "", answer[:_LONGEST].lower()
    if ("&" in sent or "nohup" in sent or "background" in sent) and _STARTS.search(sent):
        return _AFTER_A_START
    if len(answer) <= _SHORT:
        if mentions_a_start(lowered):
            return _AFTER_A_START
        if mentions_a_passing_state(lowered) or "ing..." in lowered or _UNDER_WAY.is_in(lowered):
            return AFTER_A_MENTION
    asks = ("sleep" in sent or "wait" in sent) and _ASKS_TO_WAIT.search(sent)
    return AFTER_A_MENTION if asks or mentions_unfinished_work(lowered) else 0


def sounds_refused(answer: str) -> bool:
    """Only where a statement opens so, and none before it says that the thing was done."""
    if len(answer) > _SHORT or not _REFUSAL.is_in(lowered := answer.lower()):
        return False
    for clause in _FIRST_CLAUSE.findall(lowered):
        if _REFUSAL.is_in(clause):
            return True
        if _DONE.search(_FIELD_NAME.sub(" ", clause)):
            break
    return False


def asks_for_the_next(tool: str, values: list[str]) -> bool:
    return _ONWARD.is_in(" ".join([tool, *(one for one in values[:_FEW] if len(one) <= _COMMAND)]).lower())


def presses_something(tool: str, sent: str) -> bool:
    return _PRESSES.search(f"{tool} {sent[:_SHORT]}".lower()) is not None


def is_acknowledgement(answer: str, status: int | None) -> bool:
    if status in _ACKNOWLEDGING_STATUSES or _SILENCE.fullmatch(answer) or _COMMAND_TAG.fullmatch(answer):
        return True
    if len(answer) > _LONGEST_RECEIPT or answer.count("\n") > 1 or answer.count("=") > _MOST_FIELDS:
        return False
    # In any language, a few words with no number or path in them only confirm.
    has_no_data = len(answer) <= _LONGEST_SHORT_REPLY and "\n" not in answer and not _DATA.search(answer)
    return has_no_data or bool(_CONFIRMING.search(answer))


def counts_work_done(acknowledgement: str) -> bool:
    """As in "500 rows deleted", after which the same call may well delete more."""
    if len(acknowledgement) > _LONGEST_SHORT_REPLY or not _NUMBER.search(acknowledgement):
        return False
    is_counted = _COMMAND_TAG.fullmatch(acknowledgement) or _WORK_DONE.search(acknowledgement)
    return bool(is_counted) and length_in_words(acknowledgement.replace("=", " ")) <= _LONGEST_KEY


def is_bare_exchange(sent: list[str], acknowledgement: str, status: int | None, *, echoed: bool) -> bool:
    """Whether a call that carries next to nothing got next to nothing back, as a pressed key does."""
    if status == _CREATED or len(acknowledgement) > _LONGEST_SHORT_REPLY or _NUMBER.search(acknowledgement):
        return False
    if (
        len(sent) > _MOST_OF_A_KEY
        or sum(map(len, sent)) > _LONGEST_SHORT_REPLY
        or any("\n" in one[:-1] for one in sent)
    ):
        return False
    words = length_in_words(acknowledgement.replace("=", " "))
    if _CONFIRMING.search(acknowledgement):
        is_bare = echoed or words <= _LONGEST_KEY
    else:  # In English, another word is an answer.
        is_bare = words <= (0 if acknowledgement.isascii() and not echoed else _CONFIRMING_WORDS)
    return is_bare and length_in_words(" ".join(sent)) <= _LONGEST_KEY


def without_receipt_numbers(answer: str, status: int | None, sent: list[str], *, echoed: bool) -> str:
    """Mask what numbers a receipt, since filing one thing twice gets two numbers. Counts of work stay.

    `sent` holds the call's values. `echoed` means that the answer repeats one, as a new record does.
    """
    if status == _CREATED:
        return _NUMBER.sub(MASK, answer)
    if len(answer) > _LONGEST_RECEIPT or answer.count("\n") > (_MOST_FIELDS if answer[:1] == "<" else 2):
        return answer
    if _STORING.search(answer):
        answer = _REVISION.sub(rf"\1{MASK}", answer)
    made = _MAKING.search(answer)
    is_bare = echoed or answer.count("=") <= 2 or "=True" in answer
    # With no word of making, a bare id may as well be the next item of a queue that the call only names.
    if not (made or (is_bare and (len(sent) > 1 or " " in "".join(sent)))):
        return answer
    answer = _ID_FIELD.sub(rf"\1{MASK}", answer)
    if "://" in answer and (made or echoed or _LINK.fullmatch(answer)):
        answer = _NUMBER_IN_LINK.sub(MASK, answer)
    return _SERIAL_NUMBER.sub(MASK, answer) if made else answer
