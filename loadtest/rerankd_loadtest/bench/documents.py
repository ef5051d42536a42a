"""How often a reply for a language model holds the answer.

questions.tsv is model-labelled: a language model wrote each question, and picked the words that mark its answer.
"""

import csv
import re
import shutil
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from rerankd.models.defaults import STRONG_MODEL
from rerankd.models.loading import load_window
from rerankd_client import Client
from rerankd_loadtest.bench.data import Collection
from rerankd_loadtest.bench.defaults import Baseline, index_cpu_s, serving
from rerankd_loadtest.bench.table import header, row

_TREES = ("docs-markdown", "docs-rst")
_CONTEXT_TOKENS = 1500
# The questions up to this one were in view while the ranking of passages was designed. The others are held out.
_LAST_DESIGN_QUESTION = 40


class Answered(NamedTuple):
    """The ids of the questions whose answers were missed, and the replies' figures."""

    missed: list[int]
    mean_tokens: float
    most_tokens: int
    median_strong_count: float
    slowest_ms: float


def documents(baseline: Baseline = None) -> None:
    """How often the answer is within 1,500 tokens at the default budget, on two documentation trees."""
    header("options", "answered", "first 40", "held-out 40", "tokens, mean (most)", "strong", "slowest ms", "missed")
    with tempfile.TemporaryDirectory() as scratch:
        corpus, out = Path(scratch, "corpus"), Path(scratch, "index")
        for tree in _TREES:
            shutil.copytree(Collection(tree, "").folder, corpus, dirs_exist_ok=True)
        if baseline:
            other = Path(scratch, "baseline")
            index_cpu_s(corpus, other, baseline)
            with serving(other, baseline) as client:
                _print_answers("the baseline", measure_answers(client))
        index_cpu_s(corpus, out, None)
        with serving(out) as client:
            for name, options in (
                ("the defaults", {}),
                ("no model", {"cheap_k": 0, "strong_k": 0}),
            ):
                _print_answers(name, measure_answers(client, **options))


def measure_answers(client: Client, **options: Any) -> Answered:
    """Asks every question. The client may be of any release, and its server must have indexed the two trees."""
    tokenizer, _ = load_window(STRONG_MODEL)
    missed = []
    tokens = []
    reports = []
    for question in _questions():
        result = client.search(question["text"], max_context_tokens=_CONTEXT_TOKENS, **options)
        texts = [(hit, hit.text) for hit in result.hits]
        texts += [(hit, other.text) for hit in result.hits for other in hit.other_passages]
        answer = _plain(question["answer"])
        if not any(hit.id.startswith(question["file"]) and answer in _plain(text) for hit, text in texts):
            missed.append(int(question["id"]))
        tokens.append(
            sum(len(tokenizer.encode(f"{hit.title} {text}", add_special_tokens=False)) for hit, text in texts)
        )
        reports.append(result.report)
    strong_count = median(report.strong_count for report in reports)
    slowest_ms = 1000 * max(report.timings.total_s for report in reports)
    return Answered(missed, mean(tokens), max(tokens), strong_count, slowest_ms)


def _print_answers(name: str, answers: Answered) -> None:
    count = len(_questions())
    design_missed = sum(number <= _LAST_DESIGN_QUESTION for number in answers.missed)
    design = _LAST_DESIGN_QUESTION - design_missed
    answered = count - len(answers.missed)
    tokens = f"{answers.mean_tokens:.0f} ({answers.most_tokens})"
    missed = " ".join(map(str, answers.missed))
    figures = (tokens, f"{answers.median_strong_count:.0f}", f"{answers.slowest_ms:.0f}", missed)
    row(name, f"{answered / count:.1%}", design, answered - design, *figures)


def _questions() -> list[dict[str, str]]:
    with Path(__file__).with_name("questions.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[`*]", "", text).split())
