"""Made-up request logs, with their feedback."""

import msgspec

from rerankd.records.feedback import FEEDBACK_FOLDER, FORMAT_VERSION, EventRecord, FeedbackRecord
from tests.offline.made import ids, record


def request(name, **fields):
    """It shows d1 to d10, of 12 candidates."""
    return record(name, ids(12), **fields)


def event(request_id, doc_id, action="click", time_unix_s=1.0, value=None, **fields):
    events = [EventRecord(doc_id, action, value)]
    return FeedbackRecord(
        format_version=FORMAT_VERSION, request_id=request_id, time_unix_s=time_unix_s, events=events, **fields
    )


def write_log(folder, *lines, name="1.jsonl"):
    """Appends requests and events, each to its own file."""
    for is_feedback, path in enumerate((folder / name, folder / FEEDBACK_FOLDER / name)):
        if own := [line for line in lines if isinstance(line, FeedbackRecord) == is_feedback]:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(own))
    return folder
