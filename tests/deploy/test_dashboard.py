import itertools
import subprocess
import sys

import pytest
import yaml

from tests.deploy.files import DASHBOARD, GRAFANA, PANELS, PROMETHEUS, query_of
from tests.deploy.prometheus import needs_prometheus, promtool


def test_the_json_is_what_the_script_makes():
    done = subprocess.run([sys.executable, GRAFANA / "make_dashboard.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_panel_follows_the_variables():
    assert [variable["name"] for variable in DASHBOARD["templating"]["list"]] == ["datasource", "job", "instance"]
    for panel in PANELS:
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        for query in (target["expr"] for target in panel["targets"]):
            selectors = query.count("rerankd_") + query.count("process_")
            assert query.count('{job="$job", instance=~"$instance"') == selectors, query


def test_the_panels_fill_the_grid_without_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))


def test_grafana_is_told_the_interval_that_prometheus_scrapes_at():
    [source] = yaml.safe_load((GRAFANA / "provisioning/datasources/prometheus.yml").read_text())["datasources"]
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]


# Counts a minute, chosen so that shares are exact in binary. Replica "a" is well, "b" is not, and "c" is idle.
TRAFFIC = {
    'rerankd_requests_total{code="OK"': (128, 96, 0),
    'rerankd_requests_total{code="RESOURCE_EXHAUSTED"': (0, 16, 0),
    'rerankd_requests_total{code="DEADLINE_EXCEEDED"': (0, 8, 0),
    'rerankd_requests_total{code="INTERNAL"': (0, 4, 0),
    'rerankd_requests_total{code="UNAVAILABLE"': (0, 4, 0),
    'rerankd_requests_total{code="CANCELLED"': (50, 50, 0),
    'rerankd_refusals_total{reason="event_loop_lag"': (0, 16, 0),
    'rerankd_late_requests_total{method="search"': (0, 32, 0),
    'rerankd_degraded_requests_total{method="search"': (0, 48, 0),
    'rerankd_degradations_total{reason="load_shed"': (0, 48, 0),
    'rerankd_target_depth_sum{stage="strong"': (1024, 1024, 0),
    'rerankd_depth_sum{stage="strong"': (1024, 256, 0),
}
CAUSES = {
    '{cause="load_shed", reason="load_shed"}': 48 / 128,
    '{cause="late"}': 32 / 128,
    '{cause="refused: event_loop_lag", reason="event_loop_lag"}': 16 / 128,
    '{cause="failed: DEADLINE_EXCEEDED", code="DEADLINE_EXCEEDED"}': 8 / 128,
    '{cause="failed: INTERNAL", code="INTERNAL"}': 4 / 128,
    '{cause="failed: UNAVAILABLE", code="UNAVAILABLE"}': 4 / 128,
}
TOP_ROW = {
    ("Does the SLO hold?", "holds"): ({"{}": 1}, {"{}": 0}, {}),
    ("Answered in time", "in time"): ({"{}": 1}, {"{}": 0.5}, {}),
    ("What is given up?", "{{stage}} depth"): ({'{stage="strong"}': 0}, {'{stage="strong"}': 0.75}, {}),
    ("What is given up?", "answers degraded"): ({"{}": 0}, {"{}": 0.5}, {}),
    ("What is given up?", "calls unanswered"): ({"{}": 0}, {"{}": 0.25}, {}),
    ("Why?", "{{cause}}"): ({}, CAUSES, {}),
}


@needs_prometheus
@pytest.mark.parametrize("replica", range(3), ids=["well", "overloaded", "idle"])
def test_the_top_row_gives_the_answers_worked_out_by_hand(tmp_path, replica):
    def check(query, expected):
        samples = [{"labels": labels, "value": value} for labels, value in expected.items()]
        return {"expr": f"round(({query}) * 1024) / 1024", "eval_time": "10m", "exp_samples": samples}

    series = [
        {"series": f'{name}, job="rerankd", instance="{instance}"}}', "values": f"0+{count}x10"}
        for name, counts in TRAFFIC.items()
        for instance, count in zip("abc", counts, strict=True)
    ]
    checks = [check(query_of(*panel, "abc"[replica]), expected[replica]) for panel, expected in TOP_ROW.items()]
    # The alerts see the same SLO as the dashboard does for all the replicas together.
    missed = "job:rerankd_slo_burn:ratio_rate5m * scalar(rerankd:slo_misses:allowed_ratio)"
    checks.append(check(f"sum({missed}) + {query_of('Answered in time', 'in time')}", {"{}": 1}))
    objective = query_of("Does the SLO hold?", "holds").rpartition(" ")[2]
    checks.append(check(f"rerankd:slo_misses:allowed_ratio + {objective}", {"{}": 1}))
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(PROMETHEUS / "rules.yml")], "tests": [case]}))
    promtool("test", "rules", tmp_path / "test.yml")
