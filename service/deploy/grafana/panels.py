"""The kinds of panel that the dashboard uses. Queries are given as a mapping from legend to PromQL."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

# A variable, because a provisioned dashboard does not resolve `__inputs`.
DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TOP_HEIGHT = 7
_CHART_HEIGHT = 8

Queries = Mapping[str, str]


def colours(base: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [models.Threshold(color=base), *(models.Threshold(value, colour) for value, colour in steps)]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(thresholds)


def number(title: str, description: str, unit: str, queries: Queries) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(_targets(queries, instant=True))
        .span(3)
        .height(_TOP_HEIGHT)
        .unit(unit)
        .no_value("No calls")
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(styles.VizOrientation.HORIZONTAL)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .thresholds(colours("text"))
    )


def bars(title: str, description: str, queries: Queries) -> bargauge.Panel:
    """Shares, from 0 to 1."""
    return (
        bargauge.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(_targets(queries, instant=True))
        .span(6)
        .height(_TOP_HEIGHT)
        .unit("percentunit")
        .decimals(1)
        .min(0)
        .max(1)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(styles.VizOrientation.HORIZONTAL)
        .display_mode(styles.BarGaugeDisplayMode.BASIC)
        .thresholds(colours("green", (0.05, "yellow"), (0.25, "orange")))
    )


def chart(title: str, description: str, unit: str, queries: Queries, exemplars: bool = False) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .targets(_targets(queries, instant=False, exemplars=exemplars))
        .span(6)
        .height(_CHART_HEIGHT)
        .unit(unit)
        .axis_soft_min(0)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
    )


def labels_table(title: str, description: str, query: str) -> table.Panel:
    hide = models.DataTransformerConfig("organize", options={"excludeByName": {"Time": True, "Value": True}})
    return (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant().format(PromQueryFormat.TABLE))
        .with_transformation(hide)
        .show_header(True)
        .span(24)
        .height(_CHART_HEIGHT)
    )


def _targets(queries: Queries, instant: bool, exemplars: bool = False) -> list[Builder[Dataquery]]:
    """Only the first query asks for exemplars, which the others would repeat."""
    targets: list[Builder[Dataquery]] = []
    for ref_id, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(ref_id).expr(query).legend_format(legend)
        target.exemplar(exemplars and not targets)
        targets.append(target.instant() if instant else target.range())
    return targets
