"""The real Prometheus, on a free loopback port, and promtool."""

import json
import re
import shutil
import subprocess
import time
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from tests.deploy.files import PROMETHEUS
from tests.support.waiting import PATIENCE_S, wait_until

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="prometheus and promtool are not on the PATH; on Debian, apt-get install prometheus",
)


def promtool(*arguments, stdin=""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Prometheus:
    """Runs the shipped config, with only its target and its pace changed."""

    def __init__(self, folder, target):
        config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        [job] = config["scrape_configs"]
        job["static_configs"] = [{"targets": [target]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command += ["--web.listen-address=127.0.0.1:0", "--enable-feature=exemplar-storage"]
        self._log = folder / "prometheus.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def wait(self):
        wait_until(lambda: "ready to receive web requests" in self._log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, self._log.read_text()
        self._address = wait_until(lambda: re.search(r'"Listening on" address=(\S+)', self._log.read_text()))[1]

    def get(self, path, **parameters):
        with urlopen(f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}", timeout=PATIENCE_S) as reply:
            return json.load(reply)["data"]

    def values(self, query, by=None, at=None):
        """By the value of one label."""
        found = self.get("query", query=query, **({"time": at} if at else {}))["result"]
        return {series["metric"].get(by): float(series["value"][1]) for series in found}

    def value(self, query, at=None):
        return self.values(query, at=at).get(None)

    def next_scrape(self):
        """Waits for a scrape of a loaded server that began after this call, and returns its time."""
        asked = time.time()

        def scraped():
            time.sleep(0.05)
            began = self.value("timestamp(rerankd_workers)")
            return began if began and began > asked else None

        # Past the rounding of a time to milliseconds.
        return wait_until(scraped) + 0.002

    def close(self):
        self._process.kill()
        self._process.wait()
