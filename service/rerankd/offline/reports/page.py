"""A report as one self-contained HTML page."""

import base64
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from rerankd.offline.reports.drawing import svg
from rerankd.offline.reports.plots import Plot
from rerankd.offline.reports.report import Report

_CODE = re.compile(r"`((?:rerankd |--|\w+ = |[a-z]+_)[^`]*)`")


def page(report: Report) -> str:
    """Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("rerankd.offline.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(report=report, data_uri=_data_uri, code_split=_CODE.split)


def _data_uri(plot: Plot, narrow: bool = False) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg(plot, narrow).encode()).decode()
