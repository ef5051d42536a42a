"""From a file, through `rerankd index` and a server, to the command line and the client."""

import json
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.index.embedded.opening import open_index
from rerankd.inputs.corpus import Columns, read_corpus
from rerankd_client import AllOf, AnyOf, Exists, Ids, Not, Range, RerankdError

BIG = 2**53
ROWS = [
    {"id": "a", "tenant": BIG, "shop": "acme", "at": "2024-06-01T08:00:00+09:00", "tags": ["new"]},
    {"id": "b", "tenant": BIG + 1, "shop": "acme ", "at": "2024-05-31T20:00:00-07:00", "tags": []},
    {"id": "c", "tenant": BIG + 2, "shop": "\xa0acme", "at": "2024-06-01 15:00:00", "tags": None},
    {"id": "d", "tenant": 7, "shop": None, "at": "2024-06-02", "tags": ["new", "old"]},
]


@pytest.fixture
def serve(start_server, tmp_path):
    def serve(path, *flags):
        command = ["index", str(path), "--out", str(tmp_path / "index"), "--no-dense", "--no-chunking", *flags]
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
        index = stack.enter_context(closing(open_index(tmp_path / "index", None)))
        return start_server(index=index, mode="first-stage")

    with ExitStack() as stack:
        yield serve


def found(server, where):
    return "".join(sorted(hit.id for hit in server.client.search("report", filter=where).hits))


def typed(server, *flags):
    printed = CliRunner().invoke(app, ["search", "report", "--json", "--target", server.address, *flags]).stdout
    return "".join(sorted(hit["id"] for hit in json.loads(printed)["hits"]))


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.parquet"])
def test_values_are_exact_and_conditions_combine(serve, tmp_path, name):
    rows = [{**row, "text": "report"} for row in ROWS]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "corpus.parquet")
    server = serve(tmp_path / name)
    tenants = {hit.id: hit.metadata["tenant"] for hit in server.client.search("report").hits}
    assert tenants == {"a": BIG, "b": str(BIG + 1), "c": str(BIG + 2), "d": 7}
    for where, flags, expected in [
        ({"tenant": BIG}, [f"--filter=tenant={BIG}"], "a"),
        ({"tenant": BIG + 1}, [f"--filter=tenant={BIG + 1}"], "b"),
        ({"tenant": [str(BIG + 2), 7]}, [f"--filter=tenant={BIG + 2},7"], "cd"),
        ({"shop": "acme"}, ["--filter=shop=acme"], "a"),
        ({"shop": "acme "}, ['--filter=shop="acme "'], "b"),
        ({"at": Range(gte=datetime(2024, 6, 1, tzinfo=UTC))}, ["--filter=at>=2024-06-01T00:00Z"], "bcd"),
        ({"at": Range(gte="2024-06-01T12:00")}, ["--filter=at>=2024-06-01 12:00"], "cd"),
        ({"at": Range(lte=date(2024, 6, 1))}, ["--filter=at<=2024-06-01"], "abc"),
        ({"at": Range(gt="2024-06-01")}, ["--filter=at>2024-06-01"], "d"),
        ({"at": "2024-05-31T23:00Z"}, ["--filter=at=2024-05-31T23:00:00.000+00:00"], "a"),
        ({"at": date(2024, 6, 1)}, ["--filter=at=2024-06-01"], "bc"),
        ({"shop": Not("acme")}, ["--filter=shop!=acme"], "bcd"),
        (Not({"tags": ["old", "odd"]}), ["--filter=tags!=old,odd"], "abc"),
        ({"tags": Exists()}, ["--filter=has(tags)"], "ad"),
        ({"shop": Not(Exists())}, ["--filter=lacks(shop)"], "d"),
        (AnyOf({"shop": "acme"}, {"tenant": 7}), ["--any-filter=shop=acme", "--any-filter=tenant=7"], "ad"),
        (AllOf(Ids(["a", "b", "z"]), {"tags": "new"}), ["--id=a", "--id=b", "--filter=tags=new"], "a"),
    ]:
        assert (found(server, where), typed(server, *flags)) == (expected, expected), where
    assert found(server, Ids([])) == found(server, AnyOf()) == ""

    report = server.client.search("report", filter=AnyOf({"Shop": "acme"}, {"shop": "x", "size": Not(3)})).report
    assert report.unknown_filter_fields == ("Shop", "size")
    printed = CliRunner().invoke(app, ["search", "report", "--filter=Shop=acme", "--target", server.address]).stdout
    assert "No document has the field 'Shop'" in printed


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (AnyOf({"a": 1}, {}), "alternatives is empty"),
        (Not(Not(Not(Not(Not(Not({"a": 1})))))), "nested more than 6 deep"),
        (AnyOf(*({"a": number} for number in range(64))), "the limit is 64"),
        (AllOf(Ids(range(6000)), Not({"a": list(range(6000))})), "the limit is 10000"),
    ],
)
def test_a_filter_that_is_too_large_or_would_pass_everything_is_refused(sample_server, where, cause):
    with pytest.raises(RerankdError, match=cause):
        sample_server.client.search("report", filter=where)


def test_versions_stay_apart_and_a_stated_type_is_kept(serve, tmp_path, caplog):
    (path := tmp_path / "corpus.csv").write_text(
        "id,text,python,code\na,report,3.1,007\nb,report,3.9,8\nc,report,3.10,9"
    )
    server = serve(path)
    assert (typed(server, "--filter=python=3.10"), found(server, {"python": "3.1"})) == ("c", "a")
    assert "it is text, since 3.1 and 3.10 would be one number" in caplog.text
    serve(path, "--column-type", "Python=number", "--column-type", "code=NUMBER")
    server = serve(path)
    assert (found(server, {"python": 3.1}), found(server, {"code": Range(lt=9)})) == ("ac", "ab")
    assert found(serve(path, "--column-type", "python=auto"), {"python": "3.10", "code": 9}) == "c"


@pytest.mark.parametrize(
    ("cells", "kind", "values", "warning"),
    [
        (["9.50", "10.25", "9.50"], None, [9.5, 10.25, 9.5], ""),
        (["12", "12.00", "1.5"], None, [12, 12, 1.5], "12 and 12.00 are read as one number"),
        (["2,50", "2,5"], None, ["2,50", "2,5"], "it is text"),
        (["0.12345678901234567891", "0.12345678901234567892"], None, None, "it is text"),
        (["acme", "acme "], None, ["acme", "acme"], "spaces around cells such as 'acme ' on line 3"),
        (["acme", "acme ", "N/A", "3.10"], "text", None, ""),
        (["1", str(BIG + 1), "N/A"], "number", [1, str(BIG + 1), None], ""),
        (["2024-03-01 08:00", "2024-03-02"], "date", None, ""),
        (["31/01/2024", "1/2/2024"], "date", ["2024-01-31", "2024-02-01"], ""),
    ],
)
def test_cells_never_merge_silently(tmp_path, caplog, cells, kind, values, warning):
    (path := tmp_path / "corpus.tsv").write_text(
        "id\ttext\tf\n" + "".join(f"d{n}\ta\t{c}\n" for n, c in enumerate(cells))
    )
    documents = read_corpus(path, Columns(types=(("f", kind),) if kind else ()))
    assert [document.metadata.get("f") for document in documents] == (values or cells)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize(
    ("types", "cause"),
    [(("f", "number"), "line 3: 'soon' does not fit column 'f' as a number"), (("g", "text"), "'g'")],
)
def test_a_stated_type_that_does_not_fit_is_an_error(tmp_path, types, cause):
    (path := tmp_path / "corpus.csv").write_text("id,text,f\na,a,1\nb,b,soon")
    with pytest.raises(InputError, match=cause):
        list(read_corpus(path, Columns(types=(types,))))
