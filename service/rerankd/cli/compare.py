"""rerankd compare."""

import random
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rerankd.cli.outputs import check_outputs, present
from rerankd.cli.reading_flags import Encoding, NamedGrades, Worksheets
from rerankd.cli.sweep import check_source, only_judged
from rerankd.ranking.target import RETRIEVE_K


def compare(
    model: Annotated[list[str], Argument(help="The rerankers, by name or path.", metavar="MODEL...")],
    queries: Annotated[Path, Option(help="Ids and texts.", metavar="FILE")],
    qrels: Annotated[Path, Option(help="The judgments.", metavar="FILE")],
    index: Annotated[Path | None, Option(help="Search this index.", metavar="DIR")] = None,
    run: Annotated[Path | None, Option(help="Rerank this run instead.", metavar="FILE")] = None,
    corpus: Annotated[Path | None, Option(help="The texts of the run's documents.", metavar="PATH")] = None,
    config: Annotated[Path | None, Option(help="The server's TOML file.", metavar="FILE")] = None,
    budget_ms: Annotated[float | None, Option(help="The time for each query.", show_default="400")] = None,
    cheap_model: Annotated[str | None, Option(help="What goes before each in the cascade.", metavar="MODEL")] = None,
    sample: Annotated[int, Option(min=1, help="The most queries, drawn at random.", metavar="N")] = 200,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page.", metavar="FILE")] = None,
    grade: NamedGrades = None,
    encoding: Encoding = None,
    worksheet: Worksheets = None,
) -> None:
    """Show the quality that each reranker buys on your judged queries, within your budget, on this machine."""
    from rerankd.config.loading import load_config
    from rerankd.config.ranking import TUNED_KEYS
    from rerankd.inputs.queries import read_queries
    from rerankd.inputs.trec import read_run
    from rerankd.offline.evaluation.answers import read_judgments

    check_outputs({"--html": html}, [path for path in (queries, qrels, run, corpus, config) if path])
    settings = load_config(config, index=index, budget_ms=budget_ms, cheap_model=cheap_model)
    # They were fitted to one pair of models, and a memory may hold these very queries.
    settings = settings.without(*TUNED_KEYS - {"lexical_weight", "dense_weight", "arms"}, "experiment_config")
    check_source(index, run, corpus, settings.searches)
    judgments = read_judgments(qrels)
    texts = only_judged(read_queries(queries), queries, judgments.grades, qrels)
    chosen = random.Random(0).sample(sorted(texts), min(sample, len(texts)))
    judgments = replace(judgments, texts={query_id: texts[query_id] for query_id in chosen})
    ranked = read_run(run, RETRIEVE_K) if run else {}
    if run:
        only_judged(texts, queries, ranked, run)

    from rerankd.offline.comparing.comparing import compare_models
    from rerankd.offline.comparing.report import report
    from rerankd.offline.sweep.opening import open_source

    with open_source(settings, ranked, chosen, corpus, RETRIEVE_K) as source:
        comparison = compare_models(settings, source, list(dict.fromkeys(model)), judgments)
    figures = {
        "format_version": 1,
        "budget_ms": settings.default_budget_ms,
        "query_count": comparison.query_count,
        "left_out_count": len(chosen) - comparison.query_count,
        "trials": comparison.trials,
    }
    present(report(comparison, settings.default_budget_ms, judgments), figures, as_json, html)
