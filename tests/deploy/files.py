"""What service/deploy ships, read as Prometheus and Grafana would read it."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "service/deploy/prometheus"
GRAFANA = ROOT / "service/deploy/grafana"

DASHBOARD = json.loads((GRAFANA / "dashboards/rerankd.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = [rule for group in yaml.safe_load((PROMETHEUS / "rules.yml").read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


def expand(query, instance=".+"):
    return query.replace("$job", "rerankd").replace("$instance", instance).replace("$__rate_interval", "1m")


def query_of(title, legend, instance=".+"):
    """From the first panel of that title."""
    panel = next(panel for panel in PANELS if panel["title"] == title)
    [query] = [target["expr"] for target in panel["targets"] if target["legendFormat"] == legend]
    return expand(query, instance)
