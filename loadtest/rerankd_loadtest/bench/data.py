"""The public collections that the benchmarks run on, and what is built from them."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.inputs.corpus import read_corpus
from rerankd.inputs.queries import read_queries
from rerankd.inputs.trec import read_qrels, read_run, write_run
from rerankd_client import Client, Document
from rerankd_loadtest.bench.servers import command_line, run_python, running_server, variables_for

# Indexes and runs are kept here between benchmarks. Delete it after changing how they are made.
WORK = Path(os.environ.get("RERANKD_BENCH_DIR", ".bench"))


def kept_index(out: Path, *arguments: object, checkout: Path | None = None) -> Path:
    """It is built under another name, so that a build that was stopped is never taken for an index."""
    if not out.exists():
        draft = out.with_name(f"{out.name}.draft")
        run_python(*command_line("index", *arguments, out=draft), variables=variables_for(checkout))
        draft.rename(out)
    return out


@dataclass(frozen=True)
class Collection:
    name: str
    title: str
    qrels_file: str = "qrels/test.tsv"
    run_file: str | None = None
    queries_file: str = "queries.jsonl"
    language: str = "en"

    @property
    def folder(self) -> Path:
        folder = Path(os.environ.get("RERANKD_DATA", "../shared/data"), self.name)
        if not folder.is_dir():
            raise InputError(f"{folder} does not exist; set RERANKD_DATA to the folder that holds {self.name}")
        return folder

    @cached_property
    def qrels(self) -> dict[str, dict[str, int]]:
        """Whole numbers, which are all that trec_eval takes."""
        grades = read_qrels(self.folder / self.qrels_file)
        return {query: {doc: int(grade) for doc, grade in row.items()} for query, row in grades.items()}

    @cached_property
    def queries(self) -> dict[str, str]:
        return {
            name: text for name, text in read_queries(self.folder / self.queries_file).items() if name in self.qrels
        }

    def index(self, chunking: bool = True, embedder: str | None = None, checkout: Path | None = None) -> Path:
        """With `checkout`, that release builds it."""
        parts = (self.name, None if chunking else "whole", embedder and Path(embedder).name)
        out = (WORK / "baseline" if checkout else WORK) / "-".join(part for part in parts if part)
        flags = ["--chunking" if chunking else "--no-chunking", *(["--embedding-model", embedder] if embedder else [])]
        return kept_index(out, self.folder, *flags, checkout=checkout)

    def lexical_index(self) -> Path:
        flags = ("--no-dense", "--no-chunking", "--language", self.language)
        return kept_index(WORK / f"{self.name}-lexical", self.folder, *flags)

    def for_fitting(self) -> "Collection":
        """Its training queries or, if it has none, the only ones."""
        if not (self.folder / "qrels/train.tsv").exists():
            return self
        own = self.folder / "queries.train.jsonl"
        return replace(self, qrels_file="qrels/train.tsv", queries_file=own.name if own.exists() else self.queries_file)

    def sample(self, count: int) -> dict[str, str]:
        """The same queries each time."""
        names = random.Random(0).sample(sorted(self.queries), min(count, len(self.queries)))
        return {name: self.queries[name] for name in names}

    @cached_property
    def candidates(self) -> dict[str, list[Document]]:
        """Each query's top 100, from the collection's own run if it has one, or else from the fused first stage."""
        run_path = self.folder / self.run_file if self.run_file else WORK / f"{self.name}.fused.trec"
        if not run_path.exists():
            with running_server(index=self.index(chunking=False)) as server, Client(server.address) as client:
                found = {
                    name: client.search(text, mode="first-stage", top_n=100).hits for name, text in self.queries.items()
                }
            write_run(run_path, {name: [hit.id for hit in hits] for name, hits in found.items()}, "fused")
        corpus = {one.id: Document(id=one.id, text=one.text, title=one.title) for one in read_corpus(self.folder)}
        run = read_run(run_path, depth=100)
        return {name: [corpus[doc_id] for doc_id in run[name]] for name in self.queries}

    def measure(self, name: str, run: Mapping[str, Sequence[str]]) -> float:
        """By ir_measures, over the queries in the run."""
        import ir_measures

        scored = {query: {doc_id: -float(rank) for rank, doc_id in enumerate(ids)} for query, ids in run.items()}
        measure = ir_measures.parse_measure(name)
        return float(measure.calc_aggregate({query: self.qrels[query] for query in run}, scored))


DL19 = Collection("trec-dl19", "DL19", "qrels/official.tsv", "runs/bm25.top100.trec")
SCIFACT = Collection("scifact", "SciFact")
SCIFACT_TRAIN = Collection("scifact", "SciFact", "qrels/train.tsv", queries_file="queries.train.jsonl")
CRANFIELD = Collection("cranfield", "Cranfield")
BEST_BUY = Collection("bestbuy-xbox", "Best Buy")
DOC2DIAL = Collection("doc2dial", "doc2dial")
COSQA = Collection("cosqa", "CoSQA")
CROWDFLOWER = Collection("crowdflower", "CrowdFlower")
XQUAD = (Collection("xquad-de", "XQuAD German", language="de"), Collection("xquad-zh", "XQuAD Chinese", language="zh"))
