"""What users did with a reply's hits. docs/reference/records.md describes the format."""

from enum import StrEnum

from msgspec import Struct

FORMAT_VERSION = 1
# Inside the request log's folder, where a reader of records does not look.
FEEDBACK_FOLDER = "feedback"


class Action(StrEnum):
    CLICK = "click"
    HELPFUL = "helpful"
    NOT_HELPFUL = "not-helpful"
    CONVERSION = "conversion"
    CITED = "cited"


class EventRecord(Struct, frozen=True, gc=False, omit_defaults=True):
    id: str
    # Text, so that an action which a later release adds can still be read.
    action: str
    # What it was worth, such as a conversion's revenue.
    value: float | None = None


class FeedbackRecord(Struct, frozen=True, kw_only=True):
    """One Feedback call, unchecked against the request, which another replica may have served."""

    format_version: int
    request_id: str
    time_unix_s: float
    caller: str | None = None
    replica: str | None = None
    events: list[EventRecord]
