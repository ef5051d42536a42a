"""Which column of a table of events holds what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from rerankd.common.errors import InputError
from rerankd.inputs.events.unknown_columns import is_suspect
from rerankd.inputs.lines import shown
from rerankd.inputs.table import find_name, folded, missing_column

# By role, with the likeliest first.
NAMES = {
    "request": ("request_id", "search_id", "req_id", "query_id", "impression_id", "request"),
    "query": (
        *("user_query", "query", "query_text", "search_query", "search_term", "search_terms", "search_text"),
        *("search_phrase", "search_keyword", "query_string", "keyword", "keywords", "term", "question", "search", "q"),
    ),
    "document": (
        *("doc_id", "document_id", "hit_id", "result_id", "object_id", "item_id", "product_id", "article_id"),
        *("passage_id", "corpus_id", "clicked_id", "clicked_doc_id", "clicked_item_id", "clicked_product_id"),
        *("clicked_sku", "sku", "product_sku", "sku_id", "asin", "listing_id", "content_id", "document", "doc"),
    ),
    # A table of ratings has no actions, but is better refused than read as clicks.
    "action": (
        *("action", "action_name", "action_type", "event_type", "event_name", "event"),
        *("feedback", "feedback_type", "interaction", "interaction_type", "reaction", "vote", "rating"),
    ),
    "time": (
        *("timestamp", "@timestamp", "event_time", "event_timestamp", "click_time", "clicked_at", "time", "datetime"),
        *("ts", "time_unix_s", "timestamp_ms", "time_ms", "occurred_at", "created_at", "created", "query_time"),
        *("search_time", "searched_at", "date", "event_date", "day"),
    ),
    "session": ("session_id", "session", "visit_id", "sid"),
    "user": (
        *("user_id", "user", "customer_id", "client_id", "visitor_id", "visitor", "anonymous_id", "anon_id"),
        *("user_pseudo_id", "user_token", "uid"),
    ),
    "position": ("position", "ordinal", "ordinal_index", "rank", "pos", "click_position", "item_rank", "result_rank"),
    "value": ("value", "revenue", "amount", "conversion_value", "order_value", "event_value"),
    "count": ("count", "event_count", "frequency"),
}
# These name the document only if nothing else does: `id` is often the row's own, and `url` the page's.
LOOSE_DOCUMENT_NAMES = ("clicked_url", "click_url", "result_url", "item", "product", "url", "id")
_DATE_NAMES = ("date", "event_date", "day")
# Columns of yes and no, or of counts, and the action that each answer stands for. Such a table also lists hits that
# got no click.
_CLICK_FLAGS = ("clicked", "click", "is_click", "is_clicked", "was_clicked", "clicks", "click_count", "num_clicks")
_HELPFUL_FLAGS = ("helpful", "is_helpful", "was_helpful")
_CONVERSION_FLAGS = ("converted", "conversion", "conversions", "purchased", "purchase", "purchases", "orders")
# In UBI these hold the engine's own request, and anything that a shop knows of a product.
_FREE_FORM = re.compile(r"(^|\.)(object_detail|query_attributes)\.|^query\.(?!(id|text)$)")
_IGNORE = "ignore"

# What --event-column says: each role, and the name of its column.
EVENT_COLUMNS: ContextVar[Sequence[tuple[str, str]]] = ContextVar("event_columns", default=())


@dataclass(frozen=True, slots=True, kw_only=True)
class EventRoles:
    request: str | None
    query: str | None
    document: str | None
    action: str | None
    time: str | None
    # For a time that is only the time of day.
    date: str | None
    session: str | None
    # The first that is filled counts, since a visitor who has not logged in has only some of them.
    users: Sequence[str]
    position: str | None
    value: str | None
    count: str | None
    # By column, the actions for yes and for no.
    flags: Mapping[str, tuple[str, str | None]]
    # Those that might say what happened, if there is no column of actions.
    suspects: Sequence[str]

    def lack(self, names: Sequence[str]) -> str | None:
        """Why these cannot be the columns of a table of events, or of UBI's queries."""
        if not (self.request or self.query):
            wanted = (*NAMES["query"][1:5], *NAMES["request"][:4])
            return f"{missing_column('query or request id', wanted, names)}; name it with --event-column query=NAME"
        if not self.document and (self.action or self.flags or not (self.request and self.query)):
            return no_document(names)
        return None


def no_document(names: Iterable[str]) -> str:
    wanted = ("doc_id", "object_id", "item_id", "product_id", "clicked_id", "sku", "url")
    return f"{missing_column('document id', wanted, names)}; name it with --event-column document=NAME"


def parse_columns(flags: Iterable[str]) -> list[tuple[str, str]]:
    roles = (*NAMES, _IGNORE)
    stated: list[tuple[str, str]] = []
    for flag in flags:
        role, _, name = (part.strip() for part in flag.partition("="))
        if role not in roles or not name:
            raise InputError(f"--event-column {shown(flag)} must be ROLE=NAME, with one of {', '.join(roles)}")
        stated.append((role, name))
    return stated


def stated_names(role: str) -> list[str]:
    return [name for stated_role, name in EVENT_COLUMNS.get() if stated_role == role]


def find_columns(names: Sequence[str]) -> EventRoles:
    stated = {name: find_name(names, [name]) for _, name in EVENT_COLUMNS.get()}
    free = [name for name in names if name not in stated.values() and not _FREE_FORM.search(name)]
    aliases = _aliases(free)

    def usual(wanted: Iterable[str]) -> list[str]:
        return [aliases[folded(name)] for name in wanted if folded(name) in aliases]

    found = {
        role: [column for name in stated_names(role) if (column := stated[name])] or usual(wanted)
        for role, wanted in NAMES.items()
    }
    flags: dict[str, tuple[str, str | None]] = dict.fromkeys(usual(_CLICK_FLAGS), ("click", None))
    if has_click_flag := bool(flags):
        flags |= dict.fromkeys(usual(_CONVERSION_FLAGS), ("conversion", None))
    flags |= dict.fromkeys(usual(_HELPFUL_FLAGS), ("helpful", "not-helpful"))

    is_ubi_query = found["request"] and usual(["user_query"]) and not (found["action"] or flags)
    if not (found["document"] or is_ubi_query):
        # A request's hits are known by id, so there `id` comes first.
        found["document"] = usual(("id", *LOOSE_DOCUMENT_NAMES) if found["request"] else LOOSE_DOCUMENT_NAMES)
    first = {role: columns[0] if columns else None for role, columns in found.items() if role != "user"}
    # A time, a position or a count that is sometimes empty or 0 may still say that a row is no click.
    understood = {first["request"], first["query"], first["document"], first["action"], first["count"], *flags}
    return EventRoles(
        **first,
        date=next((name for name in usual(_DATE_NAMES) if name != first["time"]), None),
        users=found["user"],
        flags=flags,
        suspects=[name for name in free if name not in understood and is_suspect(name, has_click_flag)],
    )


def _aliases(names: Sequence[str]) -> dict[str, str]:
    """Each column by its folded name. `event.product.id` also answers to `product_id`, but not to `id`."""
    aliases: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (name.count("."), name.startswith("_"))):
        parts = name.split(".")
        for start in range(len(parts)):
            alias = folded("".join(parts[start:]))
            if not (start and alias == "id"):
                aliases.setdefault(alias, name)
    return aliases
