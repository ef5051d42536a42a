"""All of a learning's evidence, by scope, and the memory that is made from it."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path

from rerankd.index.memory.folder import Content, read_content
from rerankd.index.memory.memory import Memory
from rerankd.offline.fitting.gate import MIN_SESSIONS
from rerankd.offline.learning.catalogue import Catalogue
from rerankd.offline.learning.feedback.logged import Logged
from rerankd.offline.learning.history.events import HistoryEvents, events_of
from rerankd.offline.learning.history.samples import period_starts_s
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.memories import Earlier, MemoryBuilder
from rerankd.offline.learning.usage import Events, Usage
from rerankd.offline.reports.progress import progress
from rerankd.offline.traffic.history import read_history
from rerankd.offline.traffic.ledger import Ledger
from rerankd.offline.traffic.ledger_keys import query_number
from rerankd.offline.tuning.incumbent import Incumbent

# The scope of keys with no filter, of a server with no keys, and of history and judgments. Only its evidence may change
# what all scopes share.
SHARED = ""
_MOST_STRAY_DOCUMENTS = 9


def is_stray(ledger: Ledger, doc_ids: Sequence[str]) -> bool:
    """Beside a log, a few documents' events are history only because their requests were not logged."""
    return bool(ledger.request_count()) and len(doc_ids) <= _MOST_STRAY_DOCUMENTS


class Origin(Enum):
    """Where the incumbent's memory got its entries for a scope."""

    NOWHERE = auto()
    THIS_LEDGER = auto()
    # The judgments of this same learning, with this ledger's clicks.
    JUDGMENTS = auto()
    ELSEWHERE = auto()


class Traffic:
    def __init__(
        self,
        folder: Path,
        ledger: Ledger | None,
        judged: JudgedQueries | None,
        catalogue: Catalogue | None,
        builder: MemoryBuilder,
        aliases: Mapping[str, str] = {},
    ) -> None:
        """`aliases` are the served memory's, which stay if there is no corpus to read them from again."""
        self._folder = folder
        self._ledger = ledger
        self._is_tuned = bool(judged and judged.is_measurable)
        self.catalogue = catalogue
        self.builder = builder
        self.logged: dict[str, Logged] = {}
        self.history = HistoryEvents()
        if ledger:
            with progress("Counting feedback", ledger.request_count()) as advance:
                for scope in ledger.join.scopes():
                    self.logged[scope] = Logged(ledger, scope)
                    advance(self.logged[scope].tallies.request_count)
        if ledger and ledger.history_count():
            log_start_s = self.logged[SHARED].tallies.period_starts_s[0] if SHARED in self.logged else time.time()
            history = read_history(ledger)
            # The wrong documents would otherwise take all of it out of the memory.
            if catalogue and not is_stray(ledger, history.doc_ids):
                catalogue.check_ids(f"the history in {folder}", history.doc_ids)
            self.history = events_of(history, catalogue, log_start_s)

        strengths = judged.strengths() if judged else {}
        self._judged_texts = {query_number(text): text for text in strengths}
        self._judged = {query: strengths[text] for query, text in self._judged_texts.items()}
        self._usages: dict[str, Usage] = {}
        doc_ids = {*self.history.events.doc_ids}.union(*self._judged.values())
        doc_ids.update(*(one.tallies.successes.numbers for one in self.logged.values()))
        self.aliases = catalogue.aliases(doc_ids) if catalogue and catalogue.corpus else aliases

    @property
    def scopes(self) -> list[str]:
        return sorted({SHARED, *self.logged})

    @property
    def has_judgments(self) -> bool:
        return bool(self._judged)

    @property
    def log_is_later(self) -> bool:
        """Whether the log has feedback, all of it from after the history's held-out period began."""
        tallies = self.logged[SHARED].tallies
        if not self.history.events.counts.any():
            return True
        return (
            tallies.successful_count >= MIN_SESSIONS and tallies.period_starts_s[0] > period_starts_s(self.history)[-1]
        )

    def text(self, query: int) -> str:
        return self._judged_texts.get(query) or (self._ledger.text(query) if self._ledger else "")

    def usage(self, scope: str) -> Usage:
        if scope not in self._usages:
            logged = self.logged.get(scope)
            self._usages[scope] = Usage(
                self.history.events if scope == SHARED else Events(),
                logged.events if logged else Events(),
                logged.believed if logged else (),
                self._judged if scope == SHARED else {},
                self.aliases if scope == SHARED else {},
            )
        return self._usages[scope]

    def remember(self, scopes: set[str], kept: Content | None = None) -> Memory:
        """A memory with all the evidence of these scopes, and what is `kept` of another."""
        votes = {text: votes for scope in scopes for text, votes in self.usage(scope).votes(self.text).items()}
        return self.builder.build(votes, kept, self.aliases)

    def over_time(self, scope: str) -> AbstractContextManager[Earlier]:
        return self.builder.over_time(self.usage(scope), self.text, scope)

    def origins(self, incumbent: Incumbent) -> dict[str, Origin]:
        assert self._ledger
        if (memory := incumbent.memory) is None:
            return dict.fromkeys(self.scopes, Origin.NOWHERE)
        held = self.builder.open(memory).scopes
        is_here = memory.parent.samefile(self._folder)
        ours = {scope for scope in held if is_here and self._ledger.is_source_of(memory.name, scope)}
        if self._is_tuned and is_here and not ours:
            return dict.fromkeys(self.scopes, Origin.JUDGMENTS)
        origins = dict.fromkeys(self.scopes, Origin.NOWHERE) | dict.fromkeys(held, Origin.ELSEWHERE)
        return origins | dict.fromkeys(ours, Origin.THIS_LEDGER)

    def renew(self, incumbent: Incumbent, scopes: set[str], origins: Mapping[str, Origin]) -> str:
        """Returns the new memory's path. The other scopes keep the entries that they had."""
        assert self._ledger
        kept = read_content(incumbent.memory, lambda scope, key: scope not in scopes) if incumbent.memory else None
        memory = self.remember(scopes, kept).folder
        ours = {scope for scope, origin in origins.items() if origin in (Origin.THIS_LEDGER, Origin.JUDGMENTS)}
        self._ledger.note_source_of(memory.name, scopes | ours)
        return str(memory.resolve())
