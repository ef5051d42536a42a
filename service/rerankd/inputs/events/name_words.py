"""What the words of a column's name say that it holds, where the name is not one of the usual ones."""

import re
from functools import lru_cache

_COUNT_WORDS = {"count", "counts", "cnt", "n", "freq", "frequency", "occurrences", "times"}
# Alone, one of these could as well be a price or a serial number.
_SUM_WORDS = {"total", "sum", "num", "number", "nb", "nr"}
_COUNTING_WORDS = _COUNT_WORDS | _SUM_WORDS
_FILLERS = {"of", "all", "unique", "distinct", "event", "properties", "attributes", "data"}
_CLICK_KINDS = {"url", "link", "result", "search", "organic"}
_PLURAL_ACTIONS = {
    **dict.fromkeys(("clicks", "clickthroughs"), "click"),
    **dict.fromkeys(("conversions", "purchases", "orders"), "conversion"),
}
_SINGULAR_ACTIONS = {plural.removesuffix("s"): action for plural, action in _PLURAL_ACTIONS.items()}
_EXPOSURE_NAMES = re.compile(r"(^|_)(ctr|impressions|impr|impression_(count|cnt)|click(_?through)?_rate)(_|$)")

_TIME_WORDS = {"timestamp", "time", "ts", "tstamp", "datetime", "epoch", "unixtime", "at"}
_DATE_WORDS = {"date", "day", "dt"}
_TIME_KINDS = {
    *("event", "click", "clicked", "action", "interaction", "searched", "log", "logged", "created", "occurred"),
    *("received", "recorded", "server", "client", "stamp", "hour", "and", "in", "utc", "gmt", "local", "iso", "unix"),
    *("s", "sec", "seconds", "ms", "millis", "us", "micros", "ns", "yyyymmdd", "yyyymmddhh"),
}
# Beside `time`, these usually say how long it took.
_TIMED_CALLS = {"search", "query", "request"}

_THINGS = {
    *("doc", "document", "hit", "result", "object", "item", "product", "article", "passage", "listing", "content"),
    *("sku", "video", "post", "job", "book", "movie", "recipe", "asset", "entity", "file", "faq", "offer"),
}
_CLICKED_WORDS = {"click", "clicked", "selected", "chosen", "opened"}
_ID_WORDS = {"id", "uuid", "key", "code", "slug"}


def words(text: str) -> str:
    """`clickedAt` and `Clicked at` are both `clicked_at`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", text).strip("_").casefold()


def _word_set(name: str) -> set[str]:
    return set(words(name).split("_")) - _FILLERS


@lru_cache(maxsize=4096)
def counted_action(name: str) -> str | None:
    """As in `total_clicks` or `order_count`. `click_number` is more likely a click's place in its visit."""
    found = _word_set(name)
    rest = found - _COUNTING_WORDS - _CLICK_KINDS
    if len(rest) != 1:
        return None
    word = rest.pop()
    return _PLURAL_ACTIONS.get(word) or (_SINGULAR_ACTIONS.get(word) if found & _COUNT_WORDS else None)


def is_count(name: str) -> bool:
    """As in `cnt`, `COUNT(*)` or `num_events`."""
    found = _word_set(name)
    counted = {"events", "rows", "1", "id"}
    return bool(found & {*_COUNT_WORDS, "events"}) and found <= _COUNTING_WORDS | counted


def may_be_count(name: str) -> bool:
    return bool(_word_set(name) & {*_COUNTING_WORDS, *_PLURAL_ACTIONS, "hits", "views", "visits", "weight"})


def is_exposure(name: str) -> bool:
    """A table that has this also lists hits that got no click."""
    return bool(_EXPOSURE_NAMES.search(words(name)))


def is_time(name: str) -> bool:
    """As in `event_ts` or `Timestamp (UTC)`."""
    found = _word_set(name)
    kinds = _TIME_KINDS if "time" in found else _TIME_KINDS | _TIMED_CALLS
    return bool(found & _TIME_WORDS) and found <= _TIME_WORDS | _DATE_WORDS | kinds


def is_date(name: str) -> bool:
    found = _word_set(name)
    return bool(found & _DATE_WORDS) and found <= _DATE_WORDS | _TIME_KINDS | _TIMED_CALLS


def may_be_time(name: str) -> bool:
    return bool(_word_set(name) & {*_TIME_WORDS, *_DATE_WORDS, "when"})


def is_clicked_document(name: str) -> bool:
    """As in `clicked_product` or `selected_page_id`."""
    found = _word_set(name)
    things = found - _CLICKED_WORDS - _ID_WORDS
    return bool(found & _CLICKED_WORDS and things) and things <= {*_THINGS, "page"}


def is_document_id(name: str) -> bool:
    """As in `video_id` or `product_code`."""
    found = _word_set(name)
    things = found - _ID_WORDS
    return bool(found & _ID_WORDS and things) and things <= _THINGS
