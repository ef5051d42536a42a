"""Puts an operator's pins and hides over the ranker's order. Serving and offline replay both call this."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple


class Ruling(NamedTuple):
    """What the rules say of one query, by document id."""

    # In the order that they are to come.
    pins: Sequence[str] = ()
    hides: Collection[str] = ()


class Ruled(NamedTuple):
    """Candidates, by their first-stage positions. `order` opens with the pinned ones, and lacks the hidden ones."""

    order: list[int]
    pinned: list[int]
    hidden: list[int]


def apply_rules(order: Sequence[int], doc_ids: Sequence[str], ruling: Ruling) -> Ruled:
    """Hiding overrules pinning. Of several candidates from one document, all are hidden, or the best is pinned."""
    hidden = [one for one in order if doc_ids[one] in ruling.hides]
    best = {doc_ids[one]: one for one in reversed(order) if doc_ids[one] not in ruling.hides}
    pinned = [best[doc_id] for doc_id in dict.fromkeys(ruling.pins) if doc_id in best]
    moved = {*pinned, *hidden}
    return Ruled([*pinned, *(one for one in order if one not in moved)], pinned, hidden)


def relevance_to_cut(
    relevance: Callable[[int], float | None], pinned: Collection[int], in_target: Collection[int]
) -> Callable[[int], float | None]:
    """A pinned candidate passes any threshold.

    `in_target` are those that the target would have scored, if it has a model. Another must not pass as unscored just
    because a hidden one has made room for it.
    """

    def of(candidate: int) -> float | None:
        if candidate in pinned:
            return 1.0
        value = relevance(candidate)
        return 0.0 if value is None and in_target and candidate not in in_target else value

    return of
