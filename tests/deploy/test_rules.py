import re
from pathlib import Path

import yaml

from tests.deploy.files import ALERTS, PROMETHEUS, ROOT
from tests.deploy.prometheus import needs_prometheus, promtool

CASES = Path(__file__).with_name("rules_test.yml")


@needs_prometheus
def test_promtool_accepts_the_config_and_the_rules():
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    promtool("check", "rules", "--lint-fatal", PROMETHEUS / "rules.yml")


@needs_prometheus
def test_the_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", CASES)


def test_every_alert_has_a_case_where_it_fires_and_one_where_it_does_not():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    covered = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert covered == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_leads_to_its_own_section_of_the_docs():
    assert re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE) == list(ALERTS)
    for name, alert in ALERTS.items():
        assert alert["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
