"""What the dashboard shows, row by row. A row's widths add up to a multiple of 24."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.dashboard import Panel, ValueMap, ValueMappingResult
from panels import bars, chart, colours, labels_table, number
from promql import OBJECTIVE, causes, depth_given_up, in_time, mean, quantile, rate, ratio, series, shares, slo_calls

Row = list[Builder[Panel]]

_NOW = "5m"
_LATENCY = "rerankd_request_duration_seconds"
_BUDGET = f"max({series('rerankd_budget_seconds')})"


def now() -> Row:
    answers = rate("rerankd_requests_total", 'code="OK"', window=_NOW)
    verdicts = ValueMap({"1": ValueMappingResult("Yes", "green"), "0": ValueMappingResult("No", "red")})
    return [
        number(
            "Does the SLO hold?",
            f"Whether {OBJECTIVE:.0%} of calls were answered within their own budget.",
            "none",
            {"holds": f"({in_time(_NOW)}) >= bool {OBJECTIVE}"},
        )
        .mappings([verdicts])
        .thresholds(colours("gray"))
        .color_mode(BigValueColorMode.BACKGROUND),
        number(
            "Answered in time",
            "Late, refused, timed-out and failed calls count against it. Invalid and cancelled calls are left out.",
            "percentunit",
            {"in time": in_time(_NOW)},
        )
        .decimals(1)
        .thresholds(colours("text", (0, "red"), (OBJECTIVE, "green"))),
        number(
            "Latency",
            "Of answered calls, beside the configured budget. A call may bring a budget of its own.",
            "s",
            {"p95": quantile(0.95, _LATENCY, window=_NOW), "budget": _BUDGET},
        ),
        bars(
            "What is given up?",
            "The share of each model's target depth that was not scored, and of calls that got less or nothing.",
            {
                "{{stage}} depth": depth_given_up(_NOW),
                "answers degraded": ratio(rate("rerankd_degraded_requests_total", window=_NOW), answers),
                "calls unanswered": f"1 - {ratio(answers, slo_calls(_NOW))}",
            },
        ).no_value("No calls"),
        bars(
            "Why?",
            "Each cause's share of calls. More replicas cure load_shed and refusals, but not budget_limited.",
            {"{{cause}}": causes(_NOW)},
        )
        # Grafana leaves a lone bar unlabelled unless it is given a display name.
        .display_name("${__field.labels.cause}")
        .no_value("None reported"),
        number(
            "Replicas accepting",
            "Replicas that were just scraped, and are neither loading nor draining.",
            "none",
            {"replicas": f"sum({series('rerankd_accepting_requests')}) or vector(0)"},
        ).thresholds(colours("red", (1, "text"))),
    ]


def results() -> Row:
    answers = rate("rerankd_requests_total", 'code="OK"')
    by_method = rate("rerankd_requests_total", 'code="OK"', "method")
    return [
        chart(
            "Empty replies",
            "The share of answers with no hits. `rerankd traffic` lists their queries.",
            "percentunit",
            {"{{method}}": ratio(rate("rerankd_empty_replies_total", by="method"), by_method)},
        ).span(12),
        chart(
            "Successes",
            "The share of answers with a hit that was clicked, helpful, converted or cited, as feedback arrives. "
            "It is 0 if no feedback is sent. If it falls, `rerankd traffic` says what changed.",
            "percentunit",
            {"successes": ratio(rate("rerankd_successes_total"), answers)},
        ).span(12),
    ]


def latency() -> Row:
    percentiles = {f"p{percent}": quantile(percent / 100, _LATENCY) for percent in (95, 50, 99)}
    return [
        chart("Latency", "Of answered calls. Dots are traces.", "s", {**percentiles, "budget": _BUDGET}, True),
        chart(
            "Answered in time",
            "The share of calls answered within their own budget.",
            "percentunit",
            {"in time": in_time(), "objective": f"vector({OBJECTIVE})"},
        ).axis_soft_min(0.9),
        chart(
            "Calls",
            "By how they ended. Late calls are among the OK ones.",
            "reqps",
            {
                "{{code}}": f"{rate('rerankd_requests_total', by='code')} > 0",
                "late": rate("rerankd_late_requests_total"),
            },
        ),
        chart(
            "Time in each stage, p95",
            "The arms run within the first stage, and the queue overlaps the stages.",
            "s",
            {"{{stage}}": quantile(0.95, "rerankd_stage_duration_seconds", "stage")},
        ),
    ]


def depth() -> Row:
    models, answers = 'stage=~"cheap|strong"', rate("rerankd_requests_total", 'code="OK"')
    return [
        chart(
            "Mean depth",
            "Candidates that each model scored, and was asked to score.",
            "none",
            {
                "{{stage}} reached": mean("rerankd_depth", models, "stage"),
                "{{stage}} target": mean("rerankd_target_depth", models, "stage"),
            },
        ),
        chart("Mean rung", "Steps down the ladder. 0 is the target.", "none", {"rung": mean("rerankd_rung")}),
        chart(
            "Degradations",
            "The share of answers with each reason. An answer can have several.",
            "percentunit",
            {"{{reason}}": shares(rate("rerankd_degradations_total", by="reason"), answers)},
        ).no_value("None"),
        chart(
            "Refusals",
            "Calls refused with RESOURCE_EXHAUSTED.",
            "reqps",
            {"{{reason}}": f"{rate('rerankd_refusals_total', by='reason')} > 0"},
        ).no_value("None"),
    ]


def cost() -> Row:
    def spread(histogram: str) -> dict[str, str]:
        return {f"{{{{model}}}} p{percent}": quantile(percent / 100, histogram, "model") for percent in (50, 95)}

    pairs, working = rate("rerankd_pair_duration_seconds_count", by="model"), "rerankd_pair_duration_seconds_sum"
    return [
        chart("Time for a pair", "On one worker.", "s", spread("rerankd_pair_duration_seconds")),
        chart(
            "Time for a token",
            "If pairs slow down and this does not, the texts have grown.",
            "s",
            spread("rerankd_token_duration_seconds"),
        ),
        chart("Tokens in a pair", "After truncation.", "none", spread("rerankd_pair_tokens")),
        chart(
            "Actual over predicted cost",
            "Above 1 plans are cut short, and below 1 time goes unused.",
            "none",
            spread("rerankd_pair_cost_ratio"),
        ),
        chart(
            "Pairs and cache hits",
            "Pairs that a model ran, and scores, first stages and passages' tokens that were reused. Token hits stay "
            "near 0 with the default models, whose passages native code tokenises without a cache.",
            "ops",
            {"{{model}} pairs": pairs, "{{cache}} cache hits": rate("rerankd_cache_hits_total", by="cache")},
        ),
        chart(
            "Workers busy",
            "The share of their time that workers spend on pairs.",
            "percentunit",
            {"{{instance}}": ratio(rate(working, by="instance"), f"sum by (instance) ({series('rerankd_workers')})")},
        ),
        chart(
            "Contention",
            "Workers' wall time over their CPU time. It rises when something else takes the cores.",
            "none",
            {"{{instance}}": series("rerankd_contention_ratio")},
        ),
        chart(
            "Event-loop lag",
            "How far behind the server is in accepting calls and replying. Scoring has that much less time.",
            "s",
            {"{{instance}}": series("rerankd_event_loop_lag_seconds")},
        ),
    ]


def ranking() -> Row:
    hits = rate("rerankd_hit_rank_ratio_count", by="stage")
    shallow = rate("rerankd_hit_rank_ratio_bucket", 'le="0.8"', "stage")
    return [
        chart(
            "Median score margin",
            "In the key's units: first hit to second (top), last hit to the next (cut), and at the shortlist's edge.",
            "none",
            {"{{margin}}, {{model}}": quantile(0.5, "rerankd_score_margin", "margin, model")},
        ).span(8),
        chart(
            "Hits from the last fifth of the depth",
            "Near 0, going deeper would find little. Near 20%, hits crowd the limit, and the depth is too shallow.",
            "percentunit",
            {"{{stage}}": f"1 - {ratio(shallow, hits)}"},
        ).span(8),
        chart(
            "Hits' earlier ranks, p95",
            "Where the final hits stood after the first stage and after the cheap model.",
            "none",
            {"{{stage}}": quantile(0.95, "rerankd_hit_rank", "stage")},
        ).span(8),
        chart(
            "Truncated pairs",
            "The share of pairs that were cut to the model's window.",
            "percentunit",
            {
                "{{model}}": ratio(
                    rate("rerankd_truncated_pairs_total", by="model"), rate("rerankd_pair_tokens_count", by="model")
                )
            },
        ).span(8),
        chart(
            "Mean overlap of the arms",
            "A sudden fall means that one arm has changed.",
            "percentunit",
            {"overlap": mean("rerankd_arm_overlap_ratio")},
        ).span(8),
        chart("Mean hits returned", "After the cut.", "none", {"hits": mean("rerankd_returned_hits")}).span(8),
    ]


def memory() -> Row:
    versions = f"on (job, instance) group_left (version) {series('rerankd_memory_info')}"
    charts = [
        chart(
            "Similarity to the nearest past query",
            "From 0 to 1. A fall means that queries have moved away from those that the memory holds.",
            "none",
            {f"p{percent}": quantile(percent / 100, "rerankd_memory_similarity") for percent in (10, 50, 90)},
        ),
        chart(
            "Hits that the memory voted for",
            "As a share of all the hits returned.",
            "percentunit",
            {"share": ratio(rate("rerankd_memory_hits_total"), rate("rerankd_returned_hits_sum"))},
        ),
        chart(
            "Past queries",
            "In each replica's memory. Replicas with different versions rank differently.",
            "none",
            {"{{instance}}, {{version}}": f"({series('rerankd_memory_queries')} > 0) * {versions}"},
        ),
        chart(
            "Suggest calls",
            "By how they ended. They have no part in the SLO.",
            "ops",
            {"{{code}}": rate("rerankd_suggest_calls_total", by="code") + " > 0"},
        ),
        chart(
            "p95 latency of Suggest",
            "Most of it is embedding the query.",
            "s",
            {"p95": quantile(0.95, "rerankd_suggest_duration_seconds")},
        ),
        chart(
            "Mean ids suggested",
            "It is 0 if there is no memory, or if no query is like a past one.",
            "none",
            {"ids": mean("rerankd_suggested_ids")},
        ),
    ]
    return [one.span(8).no_value("No memory in use") for one in charts]


def feedback() -> Row:
    answers = rate("rerankd_requests_total", 'code="OK"')
    return [
        chart(
            "Events for each answer",
            "As they arrive, before they are joined to their requests.",
            "none",
            {"{{action}}": shares(rate("rerankd_feedback_events_total", by="action"), answers)},
        ),
        chart(
            "Feedback that was lost",
            "Calls that were refused, and those that the disk did not take.",
            "ops",
            {
                "{{code}}": rate("rerankd_feedback_calls_total", 'code!="OK"', by="code"),
                "write failed": rate("rerankd_feedback_log_records_total", 'result="write_failed"'),
            },
        ),
        chart(
            "p95 latency by variant",
            "While an experiment runs. `rerankd experiment` compares the clicks.",
            "s",
            {"{{variant}}": quantile(0.95, "rerankd_variant_duration_seconds", by="variant")},
        ).no_value("No experiment"),
        chart(
            "Mean depth by variant",
            "While an experiment runs.",
            "none",
            {"{{variant}}, {{model}}": mean("rerankd_variant_depth", by="variant, model")},
        ).no_value("No experiment"),
    ]


def replicas() -> Row:
    versions = f"on (job, instance) group_left (version) {series('rerankd_build_info')}"
    return [
        chart("Requests in flight", "At each scrape.", "none", {"{{instance}}": series("rerankd_requests_in_flight")}),
        chart(
            "Resident memory", "Of each process.", "bytes", {"{{instance}}": series("process_resident_memory_bytes")}
        ),
        chart(
            "Index generation", "Absent without an index.", "none", {"{{instance}}": series("rerankd_index_generation")}
        ),
        chart(
            "Request log",
            "Records written and dropped.",
            "ops",
            {"{{result}}": rate("rerankd_request_log_records_total", by="result")},
        ),
        labels_table(
            "Fingerprints",
            "Replicas with different fingerprints rank differently.",
            f"{series('rerankd_fingerprint_info')} * {versions}",
        ),
    ]


def collections() -> Row:
    return [
        chart(
            "Requests by collection",
            "Searches and Reranks.",
            "reqps",
            {"{{collection}}": rate("rerankd_collection_requests_total", by="collection")},
        ),
        chart(
            "Writes",
            "Upserts and Deletes, by how they ended.",
            "reqps",
            {"{{method}}, {{code}}": rate("rerankd_writes_total", by="method, code")},
        ),
        chart(
            "Journal size",
            "It falls at each compaction.",
            "bytes",
            {"{{instance}}, {{collection}}": series("rerankd_journal_bytes")},
        ),
        chart(
            "Compactions",
            "A failed one is tried again after 30 s.",
            "ops",
            {"{{result}}": rate("rerankd_compactions_total", by="result")},
        ),
    ]
