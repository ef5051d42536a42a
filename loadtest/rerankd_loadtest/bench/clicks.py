"""What `rerankd learn --records` buys from simulated clicks, which are sent to a real server."""

import json
import random
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from rerankd.inputs.lines import write_lines
from rerankd.offline.reports.drawing import draw
from rerankd.offline.reports.plots import Axis, Panel, Plot, Rule, Series
from rerankd.offline.tuning.validation import FOLDS
from rerankd.records.feedback import FEEDBACK_FOLDER
from rerankd.records.reading import read_records
from rerankd_client import Client, Event
from rerankd_loadtest.bench.data import DL19, SCIFACT, SCIFACT_TRAIN, WORK, Collection
from rerankd_loadtest.bench.learning import Pages, fresh, ndcg_of, served
from rerankd_loadtest.bench.servers import run_command, running_server
from rerankd_loadtest.bench.table import header, row

# The depths are fixed and have ample time, so the figures do not depend on the machine's speed.
_SETTINGS = {"cheap_k": 50, "strong_k": 8, "budget_ms": 2000}
# A server writes a request's record within 0.2 s of its reply.
_RECORDS_DELAY_S = 1
# The hit at rank r is seen with the chance r ** -0.7. One that is seen is clicked with these chances.
_DECAY, _RELEVANT, _OTHER, _ANY = 0.7, 0.7, 0.05, 0.2
_VIEWS, _DL19_VIEWS = (1, 3, 6), 10


def clicks(plot: Path = WORK / "clicks.png") -> None:
    """nDCG@10 on held-out queries after learning from simulated clicks."""
    header("simulated traffic", "requests", "measured on", "default", "learned", "what changed")
    default = _test_ndcg(None)
    curve, out, log = {0: default}, fresh("clicks"), fresh("log-scifact")

    def measured(title: str, view_count: int, folder: Path, changed: str) -> float:
        ndcg = _test_ndcg(folder)
        row(title, view_count * len(SCIFACT_TRAIN.queries), "test", f"{default:.3f}", f"{ndcg:.3f}", changed)
        return ndcg

    with _logging(SCIFACT_TRAIN, log) as client:
        for before, views in pairwise((0, *_VIEWS)):
            _show(client, SCIFACT_TRAIN, [*SCIFACT_TRAIN.queries] * (views - before), f"scifact-{views}")
            time.sleep(_RECORDS_DELAY_S)
            ndcg = measured(f"SciFact train, shown {views}×", views, out, _learn(SCIFACT, [log], out))
            curve[views * len(SCIFACT_TRAIN.queries)] = ndcg
            if views == 3:
                blind = fresh("blind")
                measured("the same, clicked by position alone", views, blind, _learn_blind(log, blind))
    draw(_plot(curve), plot)
    _dl19()


def clicked(rng: random.Random, page: Sequence[str], grades: Mapping[str, int] | None) -> list[str]:
    """With no grades, a click depends on position alone."""
    if grades is None:
        appeals = [_ANY] * len(page)
    else:
        appeals = [_RELEVANT if grades.get(one, 0) > 0 else _OTHER for one in page]
    return [one for rank, one in enumerate(page) if rng.random() < (rank + 1) ** -_DECAY * appeals[rank]]


def traffic(collection: Collection, names: Sequence[str], title: str) -> Path:
    """Returns the request log."""
    log = fresh(f"log-{title}")
    with _logging(collection, log) as client:
        _show(client, collection, names, title)
    return log


@contextmanager
def _logging(collection: Collection, log: Path) -> Iterator[Client]:
    """With the score cache, so that showing a query again runs no model."""
    running = running_server({}, (), index=collection.index(), request_log=log, score_cache_size=None, **_SETTINGS)
    with running as server, Client(server.address) as client:
        yield client


def _show(client: Client, collection: Collection, names: Sequence[str], seed: str) -> None:
    rng = random.Random(seed)
    for name in rng.sample(names, len(names)):
        reply = client.search(collection.queries[name])
        if ids := clicked(rng, [hit.id for hit in reply.hits], collection.qrels[name]):
            client.feedback(reply.report.request_id, [Event(doc_id, "click") for doc_id in ids])


def _test_ndcg(learned: Path | None) -> float:
    return ndcg_of(SCIFACT, served(SCIFACT, SCIFACT.queries, learned, **_SETTINGS))


def _learn(collection: Collection, logs: Iterable[Path], out: Path, events: Path | None = None) -> str:
    """Returns what the config changes."""
    words, index = [f"--records={log}" for log in logs], collection.index()
    report = run_command(
        "learn", *words, "--json", index=index, events=events, budget_ms=_SETTINGS["budget_ms"], out=out
    )
    return ", ".join(json.loads(report.output)["traffic"]["changes"]) or "nothing"


def _learn_blind(log: Path, out: Path) -> str:
    """The same requests, with a table of other clicks in place of their feedback."""
    rng, rows = random.Random(0), ["request_id\tdoc_id\n"]
    copy = shutil.copytree(log, out / log.name, ignore=shutil.ignore_patterns(FEEDBACK_FOLDER))
    for record in read_records(copy):
        page = [record.candidates[rank - 1].id for rank in record.hits]
        rows += [f"{record.request_id}\t{doc_id}\n" for doc_id in clicked(rng, page, None)]
    events = out / "clicks.tsv"
    write_lines(events, rows)
    return _learn(SCIFACT, [copy], out, events)


def _dl19() -> None:
    folds = [[*DL19.queries][fold::FOLDS] for fold in range(FOLDS)]
    logs = [traffic(DL19, names * _DL19_VIEWS, f"dl19-{fold}") for fold, names in enumerate(folds)]
    pages, changes = Pages(), set[str]()
    for names, own in zip(folds, logs, strict=True):
        out = fresh("dl19-clicks")
        changes.add(_learn(DL19, (log for log in logs if log != own), out))
        pages |= served(DL19, {name: DL19.queries[name] for name in names}, out, **_SETTINGS)
    figures = [f"{ndcg_of(DL19, one):.3f}" for one in (served(DL19, DL19.queries, None, **_SETTINGS), pages)]
    requests = (len(DL19.queries) - len(folds[-1])) * _DL19_VIEWS
    row(f"DL19, shown {_DL19_VIEWS}×", requests, f"{FOLDS} folds", *figures, " or ".join(sorted(changes)))


def _plot(curve: Mapping[int, float]) -> Plot:
    x = Axis("simulated requests, on SciFact's training queries")
    y = Axis("nDCG@10 on its test queries", rules=[Rule("the default", curve[0], line="dotted")])
    return Plot("", [Panel(x, y, [Series("learned from simulated clicks", [*curve], [*curve.values()], marker="dot")])])
