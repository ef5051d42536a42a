"""A load test or a sizing, as a report."""

from dataclasses import astuple

from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.words import counted, share
from rerankd_client import Info
from rerankd_loadtest import plots
from rerankd_loadtest.results import RunResult, Setup, SizingResult
from rerankd_loadtest.sizing import Depth, SizingCell, label
from rerankd_loadtest.slo import Slo
from rerankd_loadtest.summary import Summary


def describe(result: RunResult | SizingResult) -> Report:
    return _run(result) if isinstance(result, RunResult) else _sizing(result)


def progress_line(cell: SizingCell, slo: Slo) -> str:
    return f"{label(cell.retrieve_k, cell.rate)}: {_outcome(cell, slo)}, p95 {_p95_ms(cell.summary)} ms"


def _outcome(cell: SizingCell, slo: Slo) -> str:
    """One word for how a run went."""
    summary = cell.summary
    if cell.undegraded:
        return "undegraded"
    if not summary.latency or summary.failed_share > slo.max_failed_share:
        return "errors" if summary.error_share > summary.refused_share else "refused"
    return "late" if summary.latency.p95_ms > slo.p95_ms else next(iter(summary.degradation_shares))


def _run(result: RunResult) -> Report:
    setup, summary = result.setup, result.summary
    if breaches := setup.slo.breaches(summary):
        verdict = f"The SLO did not hold at {setup.rate:g}/s: {'; '.join(breaches)}."
    else:
        verdict = (
            f"The SLO held at {setup.rate:g}/s: p95 was {_p95_ms(summary)} ms of {setup.slo.p95_ms:g} ms,"
            f" and {share(summary.undegraded_share)} of replies were undegraded."
        )
    times = {"answered": summary.latency, "refused": summary.refusal_latency, "generator's lag": summary.send_lag}
    rows = [(name, *map(_ms, astuple(figures))) for name, figures in times.items() if figures]
    note = "Timed at the client, from when each request was due to be sent."
    latency = Table("", ("", "p50 ms", "p95 ms", "p99 ms", "max ms"), rows, note)
    sections = [
        Section("Latency", tables=[latency], plots=[plots.latencies(result)]),
        Section("What was served", tables=[_served(summary, setup)], plots=plots.depths(result)),
        _setup(setup, result.server, f"{setup.rate:g}/s for {setup.duration_s:g} s"),
    ]
    title = f"Load test of {setup.call}"
    return Report(title=title, headline=verdict, passed=result.slo_held, notes=_warnings(result), sections=sections)


def _served(summary: Summary, setup: Setup) -> Table:
    errors = ", ".join(f"{count:,} {code}" for code, count in summary.errors.items())
    fates = f"{summary.sent:,} sent, {summary.answered:,} answered, {share(summary.refused_share)} refused"
    fates += f", {share(summary.error_share)} errors"
    rows = [("requests", f"{fates} ({errors})" if errors else fates)]
    if depths := summary.depths:
        scored = f"{depths.retrieved} retrieved, {depths.cheap} cheap-scored, {depths.strong} strong-scored"
        shares = {"undegraded": summary.undegraded_share, **summary.degradation_shares}
        rows.append(("median depth", scored))
        rows.append(("replies", ", ".join(f"{share(value)} {name}" for name, value in shares.items())))
    if not setup.bypass_cache:
        rows.append(("from the cache", f"{share(summary.cached_share)} of the scores"))
    if summary.ndcg_at_10 is not None:
        rows.append(("nDCG@10", f"{summary.ndcg_at_10:.3f} as served, where an unanswered request scores 0"))
    return Table("", (), rows, text_columns=2)


def _sizing(result: SizingResult) -> Report:
    setup, best, bound = result.setup, result.deepest, result.bound
    goal = f"undegraded at {setup.rate:g}/s within {setup.slo.p95_ms:g} ms"
    answers = []
    if best is None:
        verdict = f"No retrieve-k that was tried runs {goal} on one server."
    else:
        untried = " Nothing deeper was tried." if best is result.depths[-1] else ""
        verdict = f"The deepest retrieve-k that runs {goal} is {best.retrieve_k}.{untried}"
    able = [depth for depth in result.depths if depth.highest_rate]
    if chosen := best or (able[0] if able else None):
        answers += [_replicas_advice(chosen, result.target_rate), *_cores_advice(chosen, result)]
    if bound:
        answers.append(f"Arithmetic bounds retrieve-k at {bound.depth} on an idle server: {bound.working}.")
    headings = ("retrieve-k", "idle p95 ms", "highest rate", "fails at", "bound on rate", "usable cores")
    results = Table(
        "",
        (*headings, f"replicas for {result.target_rate:g}/s"),
        [_depth_row(depth, result) for depth in result.depths],
        "Undegraded means that the SLO held and 95% of replies or more had no degradation. The bound is the rate at"
        " which scoring would keep every worker busy. Usable cores are the most to give one process.",
        text_columns=0,
    )
    sections = [
        Section("Requests a second at each depth", tables=[results], plots=plots.frontier(result)),
        Section("Every run", tables=[_runs(result)], plots=plots.curves(result)),
        _setup(setup, result.server, f"{setup.duration_s:g} s or more at each rate"),
    ]
    return Report(
        title=f"Sizing of {setup.call}",
        headline=verdict,
        passed=result.slo_held,
        sentences=answers,
        notes=_warnings(result),
        sections=sections,
    )


def _replicas_advice(depth: Depth, target_rate: float) -> str:
    replicas = depth.replicas(target_rate) or 0
    needs = f"At retrieve-k {depth.retrieve_k}, {target_rate:g}/s needs"
    like_this = f"{counted(replicas, 'replica')} like this one."
    if depth.failing_rate or replicas == 1:
        return f"{needs} {like_this}"
    return f"{needs} at most {like_this} No rate failed, so try rates above {depth.highest_rate:g}/s."


def _cores_advice(depth: Depth, result: SizingResult) -> list[str]:
    if not ((layout := result.layout(depth)) and depth.usable_cores):
        return []
    limit = f"One process can use about {counted(depth.usable_cores, 'core')} on these requests"
    workers = result.server.diagnostics.workers
    if layout.cores_each == workers:
        return [f"{limit}, and this one has {workers}."]
    processes = "1 process" if layout.processes == 1 else f"{layout.processes:,} processes"
    return [
        f"{limit}, and this one has {workers}. So you could instead run {processes} of"
        f" {counted(layout.cores_each, 'core')}. Before you do, repeat this test on one of that size."
    ]


def _depth_row(depth: Depth, result: SizingResult) -> tuple[str, ...]:
    highest, failing, replicas = depth.highest_rate, depth.failing_rate, depth.replicas(result.target_rate)
    or_more = "" if failing else " or more"
    failed_idle = "-" if depth.idle.undegraded else "idle"
    return (
        str(depth.retrieve_k),
        _p95_ms(depth.idle.summary),
        f"{highest:g}{or_more}" if highest else "none",
        f"{failing:g}" if failing else failed_idle,
        f"{result.bound.rate(depth.retrieve_k):.1f}" if result.bound else "-",
        str(depth.usable_cores or "-"),
        f"{replicas:,}" if replicas else "-",
    )


def _runs(result: SizingResult) -> Table:
    cells = [cell for depth in result.depths for cell in (depth.idle, *sorted(depth.loaded, key=lambda c: c.rate or 0))]
    judged = any(cell.summary.ndcg_at_10 is not None for cell in cells)
    rows = [
        (
            str(cell.retrieve_k),
            f"{cell.rate:g}" if cell.rate else "idle",
            f"{cell.summary.sent:,}{'*' if cell.stopped_early else ''}",
            _p95_ms(cell.summary),
            share(cell.summary.undegraded_share),
            # A run that stopped early saw a few queries, whose mean would pass for a change in quality.
            *(["-" if cell.stopped_early else f"{cell.summary.ndcg_at_10:.3f}"] if judged else []),
            _outcome(cell, result.setup.slo),
        )
        for cell in cells
    ]
    notes = ["* Stopped once it could no longer pass."] if any(cell.stopped_early for cell in cells) else []
    if judged:
        notes.append("A short run covers only some of the queries, so its nDCG@10 is rough.")
    headings = ("retrieve-k", "rate", "sent", "p95 ms", "undegraded", *(["nDCG@10"] if judged else []), "outcome")
    return Table("", headings, rows, " ".join(notes), text_columns=0)


def _setup(setup: Setup, server: Info, load: str) -> Section:
    asked = {"mode": setup.mode, "retrieve-k": setup.retrieve_k, "strong-k": setup.strong_k, "top-n": setup.top_n}
    options = "".join(f", {name} {value}" for name, value in asked.items() if value is not None)
    models = {"cheap model": server.cheap_model, "strong model": server.strong_model}
    slo = setup.slo
    rows = [
        ("load", f"{load}, {setup.arrivals} arrivals, seed {setup.seed}"),
        ("requests", f"{setup.call}, budget {setup.budget_ms:g} ms{options}"),
        ("queries", f"{setup.query_count:,} from {setup.queries}"),
        ("cache", "bypassed" if setup.bypass_cache else "used"),
        ("SLO", f"p95 at most {slo.p95_ms:g} ms, with at most {slo.max_failed_share * 100:g}% refused or failed"),
        ("server", f"{setup.target}, rerankd {server.version}, workers: {server.diagnostics.workers}"),
        *((role, f"{model.name} ({model.precision}, {model.device})") for role, model in models.items() if model),
        ("started", setup.started_at),
    ]
    return Section("Setup", tables=[Table("", (), rows, text_columns=2)])


def _p95_ms(summary: Summary) -> str:
    return _ms(summary.latency.p95_ms) if summary.latency else "-"


def _ms(time_ms: float) -> str:
    return f"{time_ms:.{1 if time_ms < 100 else 0}f}"


def _warnings(result: RunResult | SizingResult) -> list[str]:
    return [f"Warning: {warning}" for warning in result.warnings]
