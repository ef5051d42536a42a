"""Generate dashboards/rerankd.json, or check that it is current."""

import argparse
import json
import sys
from pathlib import Path

import rows
from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableOption, VariableRefresh
from panels import DATASOURCE

OUTPUT = Path(__file__).resolve().parent / "dashboards" / "rerankd.json"
ROWS = {
    "The last 5 minutes": rows.now,
    "Results": rows.results,
    "Latency": rows.latency,
    "Depth": rows.depth,
    "Cost and capacity": rows.cost,
    "Ranking": rows.ranking,
    "Memory": rows.memory,
    "Feedback and experiments": rows.feedback,
    "Collections and writes": rows.collections,
    "Replicas": rows.replicas,
}


def label_variable(name: str, series: str) -> QueryVariable:
    variable = QueryVariable(name).label(name.title()).datasource(DATASOURCE).query(f"label_values({series}, {name})")
    return variable.id(name).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def generate() -> str:
    instance = label_variable("instance", 'rerankd_build_info{job="$job"}').multi(True).include_all(True)
    board = (
        Dashboard("rerankd")
        .uid("rerankd")
        .description("Whether the SLO holds, what is given up to hold it, and why.")
        .tags(["rerankd"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").id("datasource").label("Data source").type("prometheus"))
        .with_variable(label_variable("job", "rerankd_build_info"))
        .with_variable(instance.all_value(".+").current(VariableOption(text="All", value="$__all")))
    )
    for title, panels in ROWS.items():
        board.with_row(Row(title))
        for panel in panels():
            board.with_panel(panel)
    built = board.build()
    for number, built_panel in enumerate(built.panels or [], start=1):
        built_panel.id_val = number
    return json.dumps(built, cls=JSONEncoder, indent=2) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the file is out of date")
    if not parser.parse_args().check:
        OUTPUT.write_text(generate(), "utf-8", newline="\n")
    elif OUTPUT.read_text("utf-8") != generate():
        sys.exit(f"{OUTPUT.name} is out of date. Run `make dashboard`.")


if __name__ == "__main__":
    main()
