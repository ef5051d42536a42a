"""One contract for the client and the engine, blocking and not, and then what only an engine does."""

import asyncio
import inspect
import shutil
from contextlib import closing
from datetime import date

import grpc
import pandas as pd
import pytest

from rerankd import AsyncEngine, Engine
from rerankd.config.settings import Config
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import feedback_files, read_records
from rerankd_client import AsyncClient, Event, Range, RerankdError, Result, Suggestions
from tests.support.indexing import kept_settings
from tests.support.servers import LONG_BUDGET_MS, ThreadServer, wait_until

QUERY = "let a client see one project without paying for them"
ROWS = [
    {"sku": 1, "name": "Kettle", "about": "Boils water.", "added": date(2024, 1, 1), "price": 20.5},
    {"sku": 2, "name": "Toaster", "about": "Browns bread.", "added": date(2025, 1, 1), "price": float("nan")},
]


@pytest.fixture(scope="module", params=["Client", "AsyncClient", "Engine", "AsyncEngine"])
def caller(request, sample_index_path, tmp_path_factory):
    """Calls a method by name, and waits for it if it has to."""
    folder, loop = tmp_path_factory.mktemp("engine"), asyncio.new_event_loop()
    settings = {"index": shutil.copytree(sample_index_path, folder / "index"), "request_log": folder / "log"}
    settings |= {"writable": True, "budget_ms": LONG_BUDGET_MS, "strong_k": 5}

    def call(name, *arguments, **options):
        result = getattr(made, name)(*arguments, **options)
        return loop.run_until_complete(result) if inspect.isawaitable(result) else result

    if request.param.endswith("Engine"):
        made = (Engine if request.param == "Engine" else AsyncEngine)(**settings)
        yield call
        call("close")
    else:
        with closing(ThreadServer(Config(port=0, **settings), Runtime.open)) as server:
            server.wait()
            made = server.client if request.param == "Client" else AsyncClient(server.address)
            yield call
            call("close")
    loop.close()
    assert any(read_records(folder / "log")) and feedback_files(folder / "log")


def test_every_call_gives_what_a_server_gives(caller, sample_server):
    options = {"filter": {"plan": ["Free", "Team"]}, "top_n": 4, "explain": True}
    result = caller("search", QUERY, **options)
    assert (
        type(result) is Result and result.hits == sample_server.client.search(QUERY, strong_k=5, **options).hits != ()
    )
    assert caller("rerank", "refund", ["Otters.", "Refunds take days."]).hits[0].index == 1
    assert caller("suggest", QUERY, request_id="r") == Suggestions(request_id="r")
    assert caller("feedback", result.report.request_id, [Event(result.hits[0].id)]) is None
    assert caller("search", QUERY, timeout_s=30).report.budget_s <= 30
    assert caller("upsert", [{"id": "otters", "text": "Otters hold hands."}]) == 1
    assert (caller("search", "otters").hits[0].id, caller("info").index.document_count) == ("otters", 151)
    assert caller("delete", ["otters", "absent"]) == 1
    for name, argument, code in (("search", " ", "INVALID_ARGUMENT"), ("upsert", [{"text": "a"}], "INVALID_ARGUMENT")):
        with pytest.raises(RerankdError, match=code):
            caller(name, argument)


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_it_builds_an_index_from_rows(form):
    columns = {"id_column": "sku", "title_column": "name", "text_columns": "about"}
    with Engine.build(form(ROWS), budget_ms=LONG_BUDGET_MS, **columns) as engine:
        [hit] = engine.search("breakfast", filter={"added": Range(gte=date(2024, 6, 1))}).hits
        assert (hit.id, hit.title, hit.metadata) == ("2", "Toaster", {"added": "2025-01-01"})
        folder = engine._core._runtime.pipeline.config.index
    assert not folder.exists()
    with pytest.raises(RerankdError, match="the engine is closed"):
        engine.info()
    with pytest.raises(RerankdError, match=r"^INVALID_ARGUMENT: documents, row 2: duplicate id"):
        Engine.build(form(ROWS[:1] * 2), **columns)


async def test_with_no_index_it_only_reranks_even_inside_a_running_loop(tmp_path):
    with Engine(budget_ms=LONG_BUDGET_MS) as engine:
        assert engine.rerank("refund", ["Otters.", "Refunds take days."]).hits[0].index == 1
        with pytest.raises(RerankdError) as caught:
            engine.search("refund")
    assert caught.value.code is grpc.StatusCode.FAILED_PRECONDITION
    with pytest.raises(RerankdError, match="does not exist"):
        Engine(tmp_path / "absent")
    with pytest.raises(TypeError, match="'budget' is not a setting"):
        Engine(budget=1)


def test_a_build_keeps_its_columns_and_precision_and_a_config_for_a_server_reloads(tmp_path):
    columns = {"id_column": "sku", "title_column": "name", "text_columns": "about"}
    Engine.build(ROWS, tmp_path / "index", precision="fp32", **columns).close()
    (file := tmp_path / "rerankd.toml").write_text(own := "http_port = 8080\nreload_interval_s = 0.05\n")
    with Engine.build(ROWS[:1], tmp_path / "index", config=file) as engine:
        kept = kept_settings(tmp_path / "index")
        assert (kept.precision, kept.id_column, engine.info().index.document_count) == ("fp32", "sku", 1)
        file.write_text(own + "top_n = 3")
        wait_until(lambda: engine.info().defaults.top_n == 3)
