"""The dashboard's PromQL. It reads the raw metrics, so it follows the instance variable and needs no rules."""

# The same objective and codes as in prometheus/rules.yml. A test compares the two.
OBJECTIVE = 0.95
FAILED_CODES = "DEADLINE_EXCEEDED|INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"

STEP = "$__rate_interval"


def series(name: str, where: str = "") -> str:
    return f'{name}{{job="$job", instance=~"$instance"{", " if where else ""}{where}}}'


def rate(name: str, where: str = "", by: str = "", window: str = STEP) -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({series(name, where)}[{window}]))"


def ratio(part: str, whole: str) -> str:
    """Absent, and not NaN, while the whole is 0."""
    return f"({part}) / ({whole} > 0)"


def shares(parts: str, whole: str) -> str:
    """Each part that is above 0, over one whole."""
    return f"(({parts}) > 0) / scalar({whole})"


def mean(histogram: str, where: str = "", by: str = "") -> str:
    return ratio(rate(f"{histogram}_sum", where, by), rate(f"{histogram}_count", where, by))


def quantile(share: float, histogram: str, by: str = "", window: str = STEP) -> str:
    """The comparison drops the NaN of a series with no observations."""
    buckets = rate(f"{histogram}_bucket", by=f"le, {by}" if by else "le", window=window)
    return f"histogram_quantile({share}, {buckets}) >= 0"


def slo_calls(window: str = STEP) -> str:
    return rate("rerankd_requests_total", f'code=~"OK|{FAILED_CODES}"', window=window)


def in_time(window: str = STEP) -> str:
    late = rate("rerankd_late_requests_total", window=window)
    failed = rate("rerankd_requests_total", f'code=~"{FAILED_CODES}"', window=window)
    return f"1 - {ratio(f'{late} + {failed}', slo_calls(window))}"


def depth_given_up(window: str) -> str:
    models = 'stage=~"cheap|strong"'
    reached, target = (rate(f"rerankd_{name}_sum", models, "stage", window) for name in ("depth", "target_depth"))
    return f"1 - {ratio(reached, target)}"


def causes(window: str) -> str:
    """Every reason for a degradation or a miss, as a share of calls, under one label so that they sort together."""

    def named(query: str, cause: str, source: str) -> str:
        return f'label_replace({query}, "cause", "{cause}", "{source}", "(.*)")'

    errors = f'code=~"{FAILED_CODES}", code!="RESOURCE_EXHAUSTED"'
    parts = [
        named(rate("rerankd_degradations_total", by="reason", window=window), "$1", "reason"),
        named(rate("rerankd_refusals_total", by="reason", window=window), "refused: $1", "reason"),
        named(rate("rerankd_requests_total", errors, "code", window), "failed: $1", "code"),
        named(rate("rerankd_late_requests_total", window=window), "late", "reason"),
    ]
    return f"sort_desc({shares(' or '.join(parts), slo_calls(window))})"
