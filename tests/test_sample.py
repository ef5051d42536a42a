import csv
import json
import re
from datetime import date

import pytest

from rerankd import sample


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="module")
def articles():
    return read_jsonl(sample.FOLDER / "corpus.jsonl")


@pytest.fixture(scope="module")
def queries():
    return read_jsonl(sample.QUERIES)


@pytest.fixture(scope="module")
def qrels():
    header, *rows = csv.reader(sample.QRELS.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    assert header == ["query-id", "corpus-id", "score"]
    return [(query_id, article_id, int(grade)) for query_id, article_id, grade in rows]


def test_counts_are_those_in_the_readme(articles, queries):
    readme = (sample.FOLDER / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"(\d+) (articles|queries):", readme) == [
        (str(len(articles)), "articles"),
        (str(len(queries)), "queries"),
    ]


def test_nothing_is_repeated(articles, queries, qrels):
    for field in ("_id", "title", "text"):
        assert len({article[field] for article in articles}) == len(articles), field
    for field in ("_id", "text"):
        assert len({query[field] for query in queries}) == len(queries), field
    assert len({(query_id, article_id) for query_id, article_id, _ in qrels}) == len(qrels)


def test_every_article_has_a_slug_and_filterable_metadata(articles):
    for article in articles:
        metadata = article["metadata"]
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", article["_id"])
        assert set(metadata) == {"category", "plan", "updated"}
        assert metadata["plan"]
        assert set(metadata["plan"]) <= {"Free", "Team", "Business", "Enterprise"}
        # A range filter on text needs the one spelling that sorts by date.
        assert date.fromisoformat(metadata["updated"]).isoformat() == metadata["updated"]


def test_five_guides_are_long_and_the_rest_short(articles):
    guide_words, other_words = [], []
    for article in articles:
        counts = guide_words if article["metadata"]["category"] == "guides" else other_words
        counts.append(len(article["text"].split()))
    assert len(guide_words) == 5
    assert min(guide_words) > 700
    assert 40 <= min(other_words) <= max(other_words) <= 90


def test_every_judgment_resolves(articles, queries, qrels):
    query_ids, article_ids, grades = map(set, zip(*qrels, strict=True))
    assert query_ids <= {query["_id"] for query in queries}
    assert article_ids <= {article["_id"] for article in articles}
    assert grades == {0, 1, 2}


def test_every_query_has_an_answer(queries, qrels):
    assert {query_id for query_id, _, grade in qrels if grade == 2} == {query["_id"] for query in queries}


def test_every_guide_answers_a_query(articles, qrels):
    guides = {article["_id"] for article in articles if article["metadata"]["category"] == "guides"}
    assert guides <= {article_id for _, article_id, grade in qrels if grade == 2}


def test_an_error_code_query_is_answered_by_the_articles_that_name_the_code(articles, queries, qrels):
    codes = {query["_id"]: match[0] for query in queries if (match := re.search(r"TW-\d{4}", query["text"]))}
    assert codes
    for query_id, code in codes.items():
        naming = {article["_id"] for article in articles if code in article["title"] + article["text"]}
        assert naming == {article_id for judged, article_id, grade in qrels if judged == query_id and grade == 2}
