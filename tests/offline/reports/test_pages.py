import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import pytest
from jinja2 import UndefinedError

from rerankd.offline.reports.pages import Image, Table, render
from rerankd.offline.reports.plots import plain_log_ticks, plot

MARKUP = '"><script>x</script> & {{ 1 + 1 }} $\\nonsense$'
TEMPLATE = """{% extends "base.html" %}{% from "macros.html" import callout, figure, table %}
{% block content %}{{ callout(title) }}{{ table(data) }}{{ figure(image) }}{% endblock %}"""


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def template(tmp_path):
    (path := tmp_path / "page.html").write_text(TEMPLATE)
    return path


def texts_of(image):
    svg = ElementTree.fromstring(base64.b64decode(image.data_uri.removeprefix("data:image/svg+xml;base64,")))
    return [element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_markup_stays_text_everywhere_on_a_page(template):
    data = Table(MARKUP, [MARKUP], [[MARKUP]], note=MARKUP)
    page = Parsed(render(template, title=MARKUP, data=data, image=Image("data:,", MARKUP)))
    assert "script" not in page.tags
    assert page.texts.count(MARKUP) == 8
    assert page.tags["img"] == {"src": "data:,", "alt": MARKUP}


def test_a_missing_value_is_an_error_and_not_a_blank(template):
    with pytest.raises(UndefinedError, match="title"):
        render(template, data=Table("", [], []), image=Image("", ""))


def test_any_label_stays_text_in_a_plot():
    image = plot(lambda figure: figure.suptitle(f"{MARKUP} 検索\x00"), "")
    assert texts_of(image) == [f"{MARKUP} 検索\ufffd"]


def test_a_plot_does_not_depend_on_the_run_or_on_the_users_settings():
    def draw(figure):
        figure.subplots().plot([1, 2], [3, 4])

    with matplotlib.rc_context({"lines.linewidth": 9}):
        first = plot(draw, "")
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert plot(draw, "") == first


def test_a_log_axis_has_plain_numbers():
    def draw(figure):
        axes = figure.subplots()
        axes.set(xscale="log", xlim=(0.4, 30), yticks=[])
        plain_log_ticks(axes.xaxis)

    assert texts_of(plot(draw, "")) == ["0.5", "1", "2", "5", "10", "20"]
