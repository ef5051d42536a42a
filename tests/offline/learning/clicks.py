"""Made-up request logs with simulated clicks, in which the truth is planted."""

import random

import msgspec
import numpy as np
from msgspec.structs import replace

from rerankd.index.memory.folder import open_memory
from rerankd.models.loading import load_embedder
from rerankd.offline.learning.traffic import Traffic
from rerankd.offline.traffic.ledger import open_ledger
from rerankd.records.feedback import EventRecord, FeedbackRecord
from rerankd.records.record import encode
from tests.offline.learning.office import ASKED, TEAMS
from tests.offline.made import BOTH, ids, record

NOW = 1_790_000_000.0
DAY = 86_400
PARTS = {"cheap_model": "cheap", "strong_model": "strong"}


def clicked(rng, page, useful, appeals=(0.7, 0.05), decay=0.7):
    return [one for rank, one in enumerate(page, 1) if rng.random() < rank**-decay * appeals[one not in useful]]


class Log:
    """One replica's folder."""

    def __init__(self, path):
        self.path, self.count = path, 0
        (path / "feedback").mkdir(parents=True)

    def add(self, query, page, clicks=(), action="click", scores=None, **fields):
        """`scores` has each hit's lexical and dense score."""
        self.count += 1
        name, scores = f"{self.path.name}-{self.count}", scores or [(1 - rank / 20,) * 2 for rank in range(len(page))]
        fields = {"time_unix_s": NOW + self.count, "arm_weights": BOTH, "fingerprint_parts": PARTS, **fields}
        one = record(name, page, query=query, **fields)
        if one.call == "search":
            pairs = zip(one.candidates, scores, strict=True)
            one = replace(one, candidates=[replace(hit, lexical_score=a, dense_score=b) for hit, (a, b) in pairs])
        events = [EventRecord(doc_id, action) for doc_id in clicks]
        sent = FeedbackRecord(
            format_version=1, request_id=name, time_unix_s=one.time_unix_s, caller=one.caller, events=events
        )
        with (self.path / "requests.jsonl").open("ab") as file, (self.path / "feedback/f.jsonl").open("ab") as calls:
            file.write(encode(one))
            calls.write(msgspec.json.encode(sent) + b"\n")
        return name


def office_log(path, views=8, appeals=(0.7, 0.05), seed=0, start=0, **fields):
    """Each query always gets the same page, with its answer anywhere on it. It begins `start` seconds after NOW."""
    rng, log = random.Random(seed), Log(path)
    log.count = start
    pages = {text: (rng.sample(TEAMS, 10), team) for text, team in ASKED.values()}
    for text in rng.sample([*pages] * views, len(pages) * views):
        log.add(text, pages[text][0], clicked(rng, pages[text][0], {pages[text][1]}, appeals), **fields)
    return log


def votes(config, query, scope=""):
    memory = open_memory(config.memory, load_embedder)
    hits = memory.votes(memory.vector(query), set, scope=scope)
    return dict(zip(hits.doc_ids, hits.scores, strict=True))


def strengths(*logs):
    with open_ledger() as ledger:
        ledger.read([log.path for log in logs])
        traffic = Traffic(None, ledger, None, None, None)
        found = traffic.usage("").votes(traffic.text)
    return {text: {vote.doc_id: vote.strength for vote in votes if vote.strength} for text, votes in found.items()}


def lexical_log(path, count=2500, start=0, **fields):
    """It has no query text. Users want the hits with a high lexical score, which the default weights undervalue."""
    rng, log = np.random.default_rng(0), Log(path)
    log.count = start
    for _ in range(count):
        scores = sorted(rng.random((10, 2)).tolist(), key=lambda pair: -(2.4 * pair[0] + 3.6 * pair[1]))
        useful = {doc_id for doc_id, (lexical, _) in zip(ids(10), scores, strict=True) if lexical > 0.8}
        log.add(None, ids(10), clicked(rng, ids(10), useful), scores=scores, **fields)
    return log
