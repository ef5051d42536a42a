"""The candidates that a Rerank is sent."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.inputs.corpus import read_corpus
from rerankd.inputs.lines import shown
from rerankd.offline.reports.terminal import printable
from rerankd_client import Client, Document, Options, RerankdError

Candidates = dict[str, list[Document]]
# By then the server is at fault, and not the queries.
_MOST_FAILURES = 10


def run_candidates(run: Mapping[str, list[str]], corpus: Path) -> Candidates:
    """The run's documents, without holding the rest of the corpus in memory."""
    wanted = {doc_id for doc_ids in run.values() for doc_id in doc_ids}
    found = {one.id: Document(one.id, one.text, one.title) for one in read_corpus(corpus) if one.id in wanted}
    if missing := wanted - found.keys():
        raise InputError(f"{corpus} lacks {len(missing):,} of the run's documents, such as {shown(min(missing))}")
    return {query_id: [found[doc_id] for doc_id in doc_ids] for query_id, doc_ids in run.items()}


def first_stage_candidates(
    client: Client, queries: Mapping[str, str], depth: int, budget_s: float, advance: Callable[[int], None]
) -> Candidates:
    """What the server's own first stage finds. A query that it fails is left out, with a line on stderr."""
    options = Options(mode="first-stage", retrieve_k=depth, top_n=depth, min_relevance=0, budget_ms=budget_s * 1000)
    candidates = {}
    failures = []
    for query_id, text in queries.items():
        try:
            result = client.search(text, **options | {"timeout_s": budget_s})
        except RerankdError as error:
            failures.append(error)
            if len(failures) == min(len(queries), _MOST_FAILURES):
                raise
        else:
            candidates[query_id] = [Document(hit.id, hit.text, hit.title) for hit in result.hits]
        advance(1)
    if failures:
        cause = printable(failures[0].message)
        print(f"Left out {len(failures):,} of {len(queries):,} queries, whose search failed: {cause}", file=sys.stderr)
    return candidates
