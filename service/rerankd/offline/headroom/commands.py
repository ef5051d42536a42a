"""The commands that the verdict gives, with the user's own paths. One that is not known is a word in capitals."""

import shlex

from rerankd.models.defaults import PRESETS, STRONG_MODEL
from rerankd.offline.headroom.study import Study
from rerankd.ranking.target import BUDGET_S

_NEXT_SWEEP = "next-sweep.jsonl"
_NEW_INDEX = "new-index"
# The default's family, with twice the layers.
_LARGER_MODEL = "cross-encoder/ms-marco-MiniLM-L12-v2"


def sweep(study: Study, **flags: object) -> list[str]:
    """Measures again with these flags, and reports on that."""
    options = study.options
    return [
        _command("sweep", **_judged_source(study) | flags, out=_NEXT_SWEEP),
        _command("headroom", records=_NEXT_SWEEP, qrels=options.qrels, min_grade=options.min_grade),
    ]


def other_index(study: Study, *words: str) -> list[str]:
    """Builds one beside that which is served, and measures it."""
    build = _command("index", str(study.options.corpus or "CORPUS"), *words, out=_NEW_INDEX)
    return [build, *sweep(study, index=_NEW_INDEX, run=None, corpus=None, config=None)]


def other_embedder(study: Study) -> str:
    index = study.options.index
    used = index.manifest.dense.model if index and index.manifest.dense else PRESETS["english"].embedding_model
    stock = (PRESETS["english"].embedding_model, PRESETS["multilingual"].embedding_model)
    return "OTHER_MODEL" if used in stock else stock[0]


def compare(study: Study) -> list[str]:
    """The recorded model is among those compared, if it is one whose full name is known."""
    record = study.source.cases[0].record
    recorded = record.fingerprint_parts.get("strong_model", "").partition("@")[0] if record else ""
    known = [*(preset.strong_model for preset in PRESETS.values()), _LARGER_MODEL]
    used = next((name for name in known if name.endswith(f"/{recorded}")), "YOUR_MODEL" if recorded else STRONG_MODEL)
    others = ["OTHER_MODEL"] if used == PRESETS["multilingual"].strong_model else [STRONG_MODEL, _LARGER_MODEL]
    models = dict.fromkeys([used, *others])
    return [_command("compare", *models, **_judged_source(study), budget_ms=_budget_ms(study))]


def learn(study: Study) -> str:
    flags = {"min_grade": study.options.min_grade, "budget_ms": _budget_ms(study), "out": "learned"}
    return _command("learn", **_judged_source(study), **flags)


def judge(study: Study) -> list[str]:
    return [_command("judge", **_judged_source(study) | {"queries": "MORE_QUERIES"}, out="judged")]


def to_judge(study: Study) -> list[str]:
    options = study.options
    texts = {"queries": options.queries, "index": options.index_path, "corpus": options.corpus}
    return [_command("headroom", records=study.source.path, qrels=options.qrels, **texts, to_judge="to-judge.csv")]


def _judged_source(study: Study) -> dict[str, object]:
    options = study.options
    source: dict[str, object]
    if study.main and study.main.searches:
        source = {"index": options.index_path or (None if options.config else "INDEX"), "config": options.config}
    else:
        source = {"run": options.runs[0] if options.runs else "RUN", "corpus": options.corpus or "CORPUS"}
    return source | {"queries": options.queries or "QUERIES", "qrels": options.qrels}


def _budget_ms(study: Study) -> str:
    records = study.source.records
    return f"{records[-1].budget_ms if records else BUDGET_S * 1000:.0f}"


def _command(name: str, *words: str, **flags: object) -> str:
    pairs = ((f"--{flag.replace('_', '-')}", str(value)) for flag, value in flags.items() if value is not None)
    return shlex.join(["rerankd", name, *words, *(word for pair in pairs for word in pair)])
