"""Runs what needs torch or transformers in a process of its own, one for each model.

On macOS, torch and faiss cannot share a process. Anywhere, a server would hold torch's memory for good.
"""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from rerankd.common.child import ChildProcess, ChildStoppedError
from rerankd.common.errors import ModelError, RerankdError

T = TypeVar("T")
Subject = TypeVar("Subject", bound=Hashable)

# In the child: the first copy of each subject that it was sent.
_subjects: dict[Any, Any] = {}


class Exporter:
    """Its process starts with the first job, so a model that is in the cache has none."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._child = ChildProcess()
        self._lock = threading.Lock()
        weakref.finalize(self, self._child.close)

    def run(self, job: Callable[[Subject], T], subject: Subject) -> T:
        """What a subject caches during one job, such as its weights, is still there for the next."""
        if "torch" in sys.modules:  # so a process would save nothing
            return job(subject)
        try:
            with self._lock:
                result: T = self._child.call(_run_in_child, job, subject)
        except ChildStoppedError as error:
            hint = "it may have run out of memory" if error.was_killed else "any cause is on standard error"
            raise ModelError(
                f"model {self._name} could not be exported: the process that does it ended with {error}; {hint}"
            ) from error
        return result

    def close(self) -> None:
        self._child.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A subject may hold its exporter, whose process cannot be sent along."""
        return Exporter, (self._name,)


def _run_in_child(job: Callable[[Any], Any], subject: Hashable) -> Any:
    try:
        return job(_subjects.setdefault(subject, subject))
    except Exception as error:
        if isinstance(error, RerankdError):
            raise
        if type(error).__module__ == "builtins":
            error.add_note(traceback.format_exc())
            raise
        # Unpickling one of torch's own errors would import torch.
        raise RuntimeError(traceback.format_exc()) from None
