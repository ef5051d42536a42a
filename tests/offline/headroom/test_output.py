import base64
import csv
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import pytrec_eval
from pytest import approx

from rerankd.common.errors import InputError
from rerankd.inputs.trec import read_qrels
from tests.offline.made import fused, ids, logits, record, swept

MARKUP = "<script>x</script> [bold]y[/nope] \x1b[2J {{ 1 }}"
QRELS = {"q1": {"d1": 1, "d45": 1}, "q2": {"gone": 1}, "q3": {"d30": 2}}
RECORDS = [
    fused(name, ids(60), ids(60), 50, cheap=logits(50), strong=logits(50, d30=3.0), plan=(50, 10), query=MARKUP)
    for name in QRELS
]
EVERYTHING = {"records": RECORDS, "qrels": QRELS, "corpus": dict.fromkeys(ids(60), MARKUP + " long" * 200)}
RUN = {"run": {"q": ids(3)}, "qrels": {"q": {"d2": 1}}}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_terminal_opens_with_the_verdict_fits_100_columns_and_shows_markup_as_text(command):
    output = command("--all", **EVERYTHING)
    assert output.index("no relevant document is in the index") < output.index("Ceiling")
    assert max(len(line) for line in output.splitlines()[1:] if not line.startswith("  rerankd")) <= 100
    assert "[bold]y[/nope]" in output and "\x1b" not in output


@pytest.mark.parametrize("inputs", [EVERYTHING, RUN, {"records": [record("q", ids(3))]}])
def test_what_is_shown_unasked_is_short_and_has_none_of_our_jargon(command, tmp_path, inputs):
    _, *lines = command(**inputs, html=tmp_path / "page.html").splitlines()
    unfolded = re.sub(
        r"<style.*?</style>|<details.*</details>|<pre.*?</pre>|<.*?>",
        "",
        (tmp_path / "page.html").read_text(),
        flags=re.S,
    )
    words = " ".join(line for line in lines if not line.startswith("  rerankd"))
    jargon = r"\b(oracle|arms?|fusion|cascade|signals?|logit|fingerprint|presence|first stage|ladder|tier)\b"
    assert len(lines) < 30 and not re.findall(jargon, f"{words} {unfolded}", re.I)


def test_the_page_stands_alone_and_shows_markup_as_text(report, tmp_path):
    result = report(**EVERYTHING, html=tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags and "<script>x</script>" in page.text and "{{ 1 }}" in page.text
    assert result["verdict"]["headline"] in page.text and f"{result['ndcg_oracle']:.4f}" in page.text
    assert len(page.links) == 5
    for link in page.links:
        ElementTree.fromstring(base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")))


@pytest.mark.parametrize(
    "inputs",
    [
        RUN,
        {"records": RECORDS},
        {"records": [swept("q", [], depth=10)], "qrels": {"q": {"d1": 0}}},
        {
            "records": [swept("q", ids(30), logits(30), logits(30), pair_ms=(None, None))],
            "qrels": RUN["qrels"],
            "depth": 3,
        },
    ],
)
def test_every_output_copes_with_little(command, report, tmp_path, inputs):
    assert "Top-n" in command("--all", **inputs, html=tmp_path / "page.html")
    assert "Top-n" in Page(tmp_path / "page.html").text
    assert report(**inputs)["format_version"] == 1


def test_exported_runs_score_the_same_in_pytrec_eval(report, tmp_path):
    result = report(**EVERYTHING, export_runs=tmp_path / "runs")
    evaluator = pytrec_eval.RelevanceEvaluator(QRELS, {"ndcg_cut.10"})
    for name, key in (("fusion.first-stage", "ndcg_now"), ("fusion.strong-plain", "ndcg_reranked")):
        run = pytrec_eval.parse_run((tmp_path / "runs" / f"{name}.trec").read_text().splitlines())
        scores = {query: one["ndcg_cut_10"] for query, one in evaluator.evaluate(run).items()}
        assert scores == approx({query: one[key] for query, one in result["per_query"].items()})
    assert (tmp_path / "runs" / "dense-arm.first-stage.trec").exists()


def test_pairs_to_judge_keep_formulas_as_text_and_read_back_as_qrels(report, tmp_path):
    path = tmp_path / "next.csv"
    records = [swept("q", ids(30), strong=logits(30, d30=1.0), query="=1+1")]
    corpus = {"d30": '\t@SUM(A1), "and"\nmore', "d10": "plain"}
    report(records=records, qrels={"q": dict.fromkeys(ids(9), 0)}, corpus=corpus, to_judge=path)
    header, *rows = csv.reader(path.read_text().splitlines())
    assert [(row[1], row[3], *row[5:7]) for row in rows] == [
        ("d30", "1", "'=1+1", '\'@SUM(A1), "and" more'),
        ("d10", "10", "'=1+1", "plain"),
    ]
    with path.open("w") as file:
        csv.writer(file).writerows([header, *([*row[:2], "2", *row[3:]] for row in rows)])
    assert read_qrels(path) == {"q": {"d30": 2, "d10": 2}}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "either --run RUN or --records"),
        ({**RUN, "records": RECORDS}, "either --run RUN or --records"),
        ({"run": RUN["run"]}, "give --qrels"),
        ({**RUN, "index": "a", "corpus": "b"}, "not both"),
        ({**RUN, "prior_weight": "inf"}, "finite"),
        ({**RUN, "html": "no/such/folder/page.html"}, "a folder that exists"),
        ({"records": RECORDS, "export_runs": "runs"}, "need --qrels"),
        ({"records": (RECORDS, RECORDS)}, "give --qrels"),
        ({"records": RECORDS, "events": "clicks.csv"}, "--events needs a request log"),
    ],
)
def test_flags_that_do_not_go_together(command, flags, message):
    with pytest.raises(InputError, match=message):
        command(**flags)


def test_no_output_overwrites_an_input(command, tmp_path):
    qrels = tmp_path / "qrels.txt"
    qrels.write_text("q 0 d2 1\n")
    with pytest.raises(InputError, match="one of the inputs"):
        command(run=RUN["run"], qrels=qrels, to_judge=qrels)
    assert qrels.read_text() == "q 0 d2 1\n"


def test_neither_the_help_nor_the_report_imports_a_model_runtime():
    script = """
import sys
from rerankd.cli.main import app
app(["headroom", "--help"], standalone_mode=False)
assert not {"torch", "scipy", "matplotlib"} & set(sys.modules)
import rerankd.offline.headroom.report, rerankd.offline.judging.from_headroom, rerankd.offline.reports.terminal
assert not {"torch", "onnxruntime", "transformers", "faiss", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "judgments" in done.stdout, done.stderr


def test_the_manual_names_every_json_key_and_flag(command, report):
    manual = (Path(__file__).parents[3] / "docs/how-to/headroom.md").read_text()
    flags = set(re.findall(r"--[a-z-]+[a-z]", command("--help"))) - {"--help"}
    assert [name for name in (*report(**RUN), *flags) if f"`{name}" not in manual] == []
