"""The public collections, which are not part of the project. A pytest plugin, which pyproject.toml loads."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("RERANKD_DATA", Path(__file__).parents[3] / "shared" / "data"))
_PROPERTY = ("needs", "public data")


def pytest_addoption(parser):
    parser.addoption("--require-data", action="store_true", help="Fail unless the tests on public collections ran.")


def pytest_configure(config):
    if config.getoption("--require-data") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Requirement())


def pytest_collection_modifyitems(items):
    for item in items:
        if "public_data" in item.fixturenames:
            item.user_properties.append(_PROPERTY)


@pytest.fixture(scope="session")
def public_data():
    if not FOLDER.is_dir():
        pytest.skip(f"the public collections are not at {FOLDER}; set RERANKD_DATA")
    return FOLDER


class Requirement:
    def __init__(self):
        self.ran, self.skipped = 0, 0

    def pytest_runtest_logreport(self, report):
        if _PROPERTY in map(tuple, report.user_properties):
            self.ran += report.when == "call" and not report.skipped
            self.skipped += report.skipped

    def pytest_sessionfinish(self, session):
        if self.skipped or not self.ran:
            print(f"\n--require-data: {self.ran} tests ran on the public collections, and {self.skipped} were skipped")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
