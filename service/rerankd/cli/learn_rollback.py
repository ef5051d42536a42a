"""What `rerankd learn --rollback` says when it has finished."""

from collections.abc import Iterator

from rerankd.offline.learning.folder import utc_minute
from rerankd.offline.learning.rollback import Restored
from rerankd.offline.reports.words import counted


def rollback_summary(done: Restored) -> Iterator[str]:
    yield f"Undid the `rerankd {done.command}` of {utc_minute(done.time_unix_s)} in {done.config}."
    values = {key: value for key, value in done.restored.items() if value is not None}
    if memory := values.pop("memory", None):
        yield f"Restored the memory, with any adapter that it has: {memory}."
    if values:
        yield f"Restored {', '.join(values)}."
    if removed := [key for key, value in done.restored.items() if value is None]:
        yield f"Removed what it had added: {', '.join(removed)}."
    if done.edited:
        yield f"Kept your later edits of {', '.join(done.edited)}, which it had changed too."
    if not done.restored:
        yield "The config held none of its changes any more, and is as it was."
    if done.earlier_count:
        yield f"{counted(done.earlier_count, 'earlier change')} can be undone in the same way."
    if done.paused:
        yield "`rerankd learn` will collect evidence and leave this ranking alone, until you give it --resume."
