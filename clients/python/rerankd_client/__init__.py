"""The Python client for rerankd. The generated messages and stubs are in rerankd_client.v1."""

from rerankd_client._client import DEFAULT_TARGET, AsyncClient, Client
from rerankd_client._enums import Action, Arm, Degradation, Mode, Stage, TextFormat, Variant, WhyCause
from rerankd_client._errors import RerankdError
from rerankd_client._filters import AllOf, AnyOf, Exists, Filter, Ids, Not, Range
from rerankd_client._info import (
    Defaults,
    Diagnostics,
    Drift,
    ExperimentInfo,
    IndexInfo,
    Info,
    Limits,
    MemoryInfo,
    ModelInfo,
)
from rerankd_client._requests import Boost, Document, Event, Options, SuggestOptions
from rerankd_client._results import Citation, Hit, Margins, Passage, Plan, Report, Result, Suggestions, Timings, Why
from rerankd_client._tls import Tls

__all__ = [
    "DEFAULT_TARGET",
    "Action",
    "AllOf",
    "AnyOf",
    "Arm",
    "AsyncClient",
    "Boost",
    "Citation",
    "Client",
    "Defaults",
    "Degradation",
    "Diagnostics",
    "Document",
    "Drift",
    "Event",
    "Exists",
    "ExperimentInfo",
    "Filter",
    "Hit",
    "Ids",
    "IndexInfo",
    "Info",
    "Limits",
    "Margins",
    "MemoryInfo",
    "Mode",
    "ModelInfo",
    "Not",
    "Options",
    "Passage",
    "Plan",
    "Range",
    "Report",
    "RerankdError",
    "Result",
    "Stage",
    "SuggestOptions",
    "Suggestions",
    "TextFormat",
    "Timings",
    "Tls",
    "Variant",
    "Why",
    "WhyCause",
]
