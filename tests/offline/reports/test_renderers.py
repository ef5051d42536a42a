import base64
from datetime import UTC, datetime
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import pytest

from rerankd.offline.reports.drawing import figure_of, svg
from rerankd.offline.reports.page import page
from rerankd.offline.reports.plots import Axis, Mark, Panel, Plot, Rule, Series
from rerankd.offline.reports.report import Report, Section, Table
from rerankd.offline.reports.terminal import show

MARKUP = '"><script>x</script> & {{ 1 + 1 }} $\\nonsense$ [bold]'
LINE = Series("line", [1, 2], [3, 4])
DAYS = [datetime(2026, 3, day, tzinfo=UTC).timestamp() for day in range(1, 29)]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, text):
        self.texts.append(text)


def saying(words):
    """A report with these words in every place that takes any."""
    table = Table(words, [words], [[words]], note=words)
    plot = Plot(words, [Panel(Axis(), Axis(), [LINE])])
    section = Section(words, [words], [table], [words], [plot], [words])
    return Report(title=words, subject=words, headline=words, sentences=[words], notes=[words], sections=[section])


def texts_of(*panels):
    drawn = ElementTree.fromstring(svg(Plot("", panels)))
    return [element.text for element in drawn.iter("{http://www.w3.org/2000/svg}text")]


def test_markup_stays_text_everywhere_on_a_page():
    parsed = Parsed(page(saying(MARKUP)))
    assert "script" not in parsed.tags
    assert parsed.texts.count(MARKUP) == 15
    assert parsed.tags["img"]["alt"] == MARKUP
    ElementTree.fromstring(base64.b64decode(parsed.tags["img"]["src"].removeprefix("data:image/svg+xml;base64,")))


def test_markup_and_control_codes_stay_text_everywhere_in_a_terminal(capsys):
    show(saying(f"{MARKUP}\x1b[2J"))
    output = capsys.readouterr().out
    assert output.count(f"{MARKUP} [2J") == 12 and "\x1b" not in output


def test_a_terminal_wraps_sentences_and_never_a_command(capsys):
    long = " ".join(["word"] * 40)
    show(Report(title="", headline=long, sections=[Section("Next", commands=[long])]))
    assert [line for line in capsys.readouterr().out.splitlines() if len(line) > 100] == [f"  {long}"]


def test_a_table_with_no_rows_is_left_out(capsys):
    report = Report(title="", headline="", sections=[Section("", tables=[Table("Empty", (), [])])])
    show(report)
    assert "Empty" not in capsys.readouterr().out + page(report)


def test_any_label_stays_text_in_a_plot():
    assert f"{MARKUP} 検索\ufffd" in texts_of(Panel(Axis(f"{MARKUP} 検索\x00"), Axis()))


def test_the_legend_has_each_label_once():
    panel = Panel(Axis(), Axis(rules=[Rule("limit", 3), Rule("", 4)]), [LINE])
    assert [text for text in texts_of(panel, panel) if not text[0].isdigit()] == ["line", "limit"]


def test_a_plot_does_not_depend_on_the_run_or_on_the_users_settings():
    plot = Plot("", [Panel(Axis(), Axis(), [LINE])])
    with matplotlib.rc_context({"lines.linewidth": 9}):
        first = svg(plot)
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert svg(plot) == first


def test_a_log_axis_has_plain_numbers():
    panel = Panel(Axis(low=0.4, high=30, log=True), Axis(rows=["row"]))
    assert texts_of(panel) == ["0.5", "1", "2", "5", "10", "20", "row"]


def test_a_folded_section_is_closed_on_a_page_and_waits_for_all_in_a_terminal(capsys):
    report = Report(title="", headline="", sections=[Section("Detail", ["The small print."], folded=True)])
    parsed = Parsed(page(report))
    assert parsed.tags["details"] == {} and "The small print." in parsed.texts
    show(report)
    assert capsys.readouterr().out.strip() == "Add --all for 1 more section."
    show(report, unfold=True)
    output = capsys.readouterr().out
    assert "The small print." in output and "--all" not in output


def test_a_time_axis_has_dates_and_a_marks_label_stays_text():
    marks = [Mark("$5 or $6 <b>", DAYS[3])]
    texts = texts_of(Panel(Axis(time=True), Axis(), [Series("", DAYS, range(28))], marks=marks))
    assert {"01 Mar", "13 Mar", "$5 or $6 <b>"} <= set(texts)


def test_a_missing_value_leaves_a_gap():
    series = Series("", DAYS[:5], [1, 2, None, 2, 1], marker="none", band=([0, 1, None, 1, 0], [2, 3, None, 3, 2]))
    drawn = ElementTree.fromstring(svg(Plot("", [Panel(Axis(time=True), Axis(), [series])])))
    paths = drawn.iter("{http://www.w3.org/2000/svg}path")
    [line] = [path for path in paths if f"stroke: {series.colour}" in path.get("style", "")]
    assert line.get("d").count("M") == 2


@pytest.mark.parametrize("narrow", [False, True])
def test_no_labels_collide_or_leave_the_picture(narrow):
    marks = [Mark(f"generation {number}", day) for number, day in enumerate([DAYS[-1], *DAYS])]
    over_time = Panel(Axis(time=True), Axis("success"), [Series("", DAYS, range(28))], marks=marks)
    name = "the change in the share of searches that ended in a click, against the control"
    crowded = Panel(Axis(name, percent=True), Axis(), [Series(name[:40], [-0.00125, 0.00125], [0, 1])])
    figure = figure_of(Plot("", [over_time, crowded, crowded]), narrow)
    figure.draw_without_rendering()
    labels = []
    for axes in figure.axes:
        low, high = axes.get_xlim()
        ticks = [tick for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high]
        assert len(ticks) >= 2
        labels += [label for label in (*ticks, axes.xaxis.label, *axes.texts) if label.get_text()]
    assert "generation 0" in [label.get_text() for label in labels]
    boxes = [label.get_window_extent() for label in (*labels, *figure.legends)]
    pairs = combinations((*labels, *figure.legends), 2)
    assert not [(one, other) for one, other in pairs if one.get_window_extent().overlaps(other.get_window_extent())]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)


def test_a_command_is_set_as_code_and_other_backticks_stay():
    html = page(Report(title="", headline="Run `rerankd <b>`, for the query `sofa`."))
    assert "</span>rerankd &lt;b&gt;<span" in html and "the query `sofa`." in html
