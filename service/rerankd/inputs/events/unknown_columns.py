"""Keeps a table that also lists what was only shown from being read as one of clicks."""

import re
from collections.abc import Container, Sequence

from rerankd.inputs.cell_types import is_no_value
from rerankd.inputs.events.actions import spelling
from rerankd.inputs.events.name_words import words
from rerankd.inputs.lines import shown

ANSWERS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)
# What people typed or read, and what describes them or the document. Any word may come up in these.
_DESCRIPTIVE_NAMES = re.compile(
    r"(^|_)(query|keywords?|terms?|title|url|category|department|brand|colou?r|size|quantity|qty|stock|device|platform"
    r"|browser|os|agent|mobile|logged_in|country|region|city|locale|language|currency|referr?er|source|medium|channel"
    r"|campaign|application|store|revenue|amount|(product|item|doc|document|category|brand|device|user)_(name|type))$"
    r"|(^|_)(hour|weekday|of_week|year|age|zip|postcode|postal_code|discount|version|variant|bucket|offset|results)$"
    r"|(^|_)(latency|took|reviews|(results?|reviews?|word|token|char|stock|rating)_count)(_|$)"
    r"|^(q|query_text)$"
)
# These say where, when or who, so their cells may differ from row to row, and be 0 or 1.
_CONTEXT_NAMES = re.compile(
    r"(^|_)(id|uuid|key|time|timestamp|ts|at|date|datetime|day|position|pos|rank|ordinal|page|index"
    r"|session|user|visitor|score|price)$|^(unnamed|index_level)|^(time_unix_s|created)$"
)
# These sort events into kinds, perhaps by a code.
_KIND_NAMES = re.compile(r"^((event|action|interaction)_)?(action|type|kind|outcome|status)(_(id|key|code))?$")
_GRADE_NAMES = re.compile(r"(^|_)(label|grade|relevance|rel|judge?ment|target|reward)$")
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?%?")
_ZERO_OR_LESS = re.compile(r"-.*|[0.,]+%?")
_SMALL_GRADE = re.compile(r"-?[0-5]([.,]0+)?")
_ACTION_WORDS = re.compile(
    r"(^|_)(click|impression|view|show|display|seen|skip|open|tap|select|hover|purchas|conver|cart|helpful|dismiss"
    r"|ignor|chose|engag)"
)
# No time was spent on a hit that was not opened.
_DURATION_NAMES = re.compile(r"(^|_)(dwell|duration|(read|reading|watch)_time|time_(on|spent))")
_NO_DURATION = re.compile(r"[0:.,]*|-1")
# Enough to tell what a column of a large table is about.
_MAX_REMEMBERED_REQUESTS = 10_000
# A column with more different cells than this is not one of actions, unless its name says so.
_MAX_KINDS = 100


def is_descriptive(name: str) -> bool:
    return bool(_DESCRIPTIVE_NAMES.search(words(name)))


def is_context(name: str) -> bool:
    return is_descriptive(name) or bool(_CONTEXT_NAMES.search(words(name)))


def is_suspect(name: str, beside_click_flag: bool) -> bool:
    """Where a flag says which rows are clicks, a word such as "purchase" is an action only in a column of kinds."""
    named = words(name)
    if beside_click_flag:
        return bool(_KIND_NAMES.search(named))
    return bool(_ACTION_WORDS.search(named)) or not _DESCRIPTIVE_NAMES.search(named)


class UnknownColumn:
    """What one has held, on rows that name no action."""

    def __init__(self, name: str) -> None:
        named = words(name)
        self._is_context = is_context(name)
        self._is_grade = bool(_GRADE_NAMES.search(named))
        self._is_score = named.endswith("score")
        self._is_kind = bool(_KIND_NAMES.search(named))
        self._is_action = bool(_ACTION_WORDS.search(named))
        self._is_duration = bool(_DURATION_NAMES.search(named))
        self._cells = set[str]()
        self._by_request: dict[str, str] = {}
        self._has_gaps = False
        self._differs_in_request = False
        # Whether more cells could change what it is taken for.
        self.is_open = True

    def see(self, request_id: str | None, cell: str) -> None:
        if is_no_value(cell):
            cell = ""
        if len(self._cells) <= _MAX_KINDS:
            self._cells.add(cell)
        elif self._is_context and not (self._is_action or self._is_duration):
            self.is_open = False
        if self._is_action and (cell in ("", "-1") or (cell == "0" and not self._is_context)):
            self._has_gaps = True
        if self._is_duration and _NO_DURATION.fullmatch(cell):
            self._has_gaps = True
        if request_id and not self._is_context:
            if len(self._by_request) < _MAX_REMEMBERED_REQUESTS:
                self._by_request.setdefault(request_id, cell)
            self._differs_in_request |= self._by_request.get(request_id, cell) != cell

    def holds_actions(self, known: Container[str]) -> bool:
        has_few = self._is_kind or len(self._cells) <= _MAX_KINDS
        return has_few and any(spelling(cell) in known for cell in self._cells)

    def doubt(self) -> str | None:
        """Why it might say that a row is no click."""
        filled = sorted(self._cells - {""})
        if filled and all(map(self._is_answer, filled)):
            return "holds yes and no"
        if self._has_gaps:
            return "is sometimes empty, 0 or -1"
        if self._is_kind and len(self._cells) > 1:
            return "holds several kinds"
        if self._holds_grades(filled):
            return "holds numbers that may be grades"
        like_actions = [cell for cell in filled if _ACTION_WORDS.search(words(cell))]
        # "Open box" among many labels is chance.
        if like_actions and not self._is_context and len(like_actions) * 3 >= len(filled):
            return f"holds {shown(like_actions[0])}"
        return "differs between the rows of one request" if self._differs_in_request else None

    def _holds_grades(self, filled: Sequence[str]) -> bool:
        if not all(map(_NUMBER.fullmatch, filled)):
            return False
        if self._is_grade and len(filled) > 1:
            return True
        # A search engine's score has fractions.
        may_be_grades = not self._is_context or (self._is_score and all(map(_SMALL_GRADE.fullmatch, filled)))
        return may_be_grades and any(map(_ZERO_OR_LESS.fullmatch, filled))

    def _is_answer(self, cell: str) -> bool:
        return cell.casefold() in ANSWERS or (not self._is_context and bool(re.fullmatch(r"[01]([.,]0+)?", cell)))
