"""One learning from judged queries: build the memory, sweep a sample, and tune on it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from rerankd.common.errors import InputError
from rerankd.index.memory.memory import Memory
from rerankd.index.opening import open_first_stage
from rerankd.inputs.lines import shown
from rerankd.inputs.trec import read_run
from rerankd.offline.evaluation.answers import load_records
from rerankd.offline.learning.findings import Findings, find
from rerankd.offline.learning.folder import LearningFolder
from rerankd.offline.learning.judged import JudgedQueries
from rerankd.offline.learning.remembering import embedder_loader, remember
from rerankd.offline.learning.sampling import sweep_sample
from rerankd.offline.learning.voters import Voters
from rerankd.offline.sweep.sources import CandidateSource, IndexSource, RunSource
from rerankd.offline.tuning.grid import Grid
from rerankd.offline.tuning.inputs import swept_of
from rerankd.offline.tuning.tuning import MIN_QUERIES, Tuning, tune
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.target import RETRIEVE_K


@dataclass(frozen=True, kw_only=True)
class LearnFlags:
    budget_ms: float
    sample: int
    min_grade: int = 1
    run: Path | None = None
    corpus: Path | None = None
    embedding_model: str | None = None


@dataclass(frozen=True)
class Learning:
    tuning: Tuning
    findings: Findings
    grid: Grid
    memory: Memory
    sweep: Path


def learn_from_judgments(judged: JudgedQueries, folder: LearningFolder, flags: LearnFlags) -> Learning:
    settings, useful, texts = folder.settings, judged.useful(), judged.judgments.texts
    source: CandidateSource
    with ExitStack() as stack:
        if flags.run and flags.corpus:
            run = read_run(flags.run, max(RETRIEVE_K, settings.arm_depth))
            sample = dict(islice(_answered(texts, run, flags.run).items(), flags.sample))
            listed = {doc_id for ranked in run.values() for doc_id in ranked}
            judged.known_documents(listed.intersection, str(flags.run), next(iter(listed)))
            present = {doc_id for one in useful.values() for doc_id in one}
            memory = remember(folder, useful, None, flags.embedding_model)
            source = RunSource(run, sample, flags.corpus, RETRIEVE_K, memory)
        else:
            index = stack.enter_context(closing(open_first_stage(settings, embedder_loader(settings))))
            sample = dict(islice(texts.items(), flags.sample))
            found = index.arms[ArmName.LEXICAL].search(next(iter(texts.values())), 1, ()).doc_ids
            present = judged.known_documents(lambda ids: index.passing(ids, ()), "the index", "".join(found))
            memory = remember(folder, useful, index, flags.embedding_model)
            source = IndexSource(index, settings, memory, other_fusions=False)
        sweep = sweep_sample(source, settings, sample, flags.budget_ms, folder.path)

    answers, notes = load_records(sweep, judged.judgments), [*judged.notes]
    times = Counter(doc_id for one in useful.values() for doc_id in one)
    if missing := len(times) - len(present):
        notes.append(f"The index lacks {missing:,} of the {len(times):,} relevant documents.")
    swept = swept_of(replace(answers, notes=notes), judged.judgments.path, min_grade=flags.min_grade)
    if swept.usable_query_count < MIN_QUERIES:
        raise InputError(
            f"too few queries to learn from: only {swept.usable_query_count} of the {len(sample):,} that were swept "
            f"have a relevant document among their candidates, and it takes {MIN_QUERIES}; check that the query ids "
            f"in {judged.judgments.path} belong to these texts"
        )
    grid = Grid(replace(swept, reply_reserve_ms=settings.reply_reserve_ms, memory_path=str(memory.folder.resolve())))
    voters = Voters(grid, memory, present)
    tuning = tune(grid, flags.budget_ms, voters.without)
    shared = sum(any(times[doc_id] > 1 for doc_id in case.relevant(1)) for case in swept.cases) / len(swept.cases)
    return Learning(tuning, find(tuning, grid, voters, memory.query_count, shared), grid, memory, sweep)


def _answered(texts: Mapping[str, str], run: Mapping[str, list[str]], path: Path) -> dict[str, str]:
    if answered := {name: text for name, text in texts.items() if name in run}:
        return answered
    examples = f"{shown(next(iter(run)))} in the first and {shown(next(iter(texts)))} in the second"
    raise InputError(f"{path} and the judged queries share no query id; there is {examples}")
