"""Writes to a real process: kills, followers, pushback and the command."""

import random
import threading
import time

import pytest
from typer.testing import CliRunner

from rerankd.cli.main import app
from rerankd.common.errors import InputError
from rerankd.pipeline.runtime import Runtime
from rerankd_client import RerankdError
from tests.support.waiting import wait_until

FIRST_STAGE = {"mode": "first-stage", "budget_ms": 60_000, "top_n": 100}


def texts(client):
    return {hit.id: hit.text for hit in client.search("pump", **FIRST_STAGE).hits}


def test_acknowledged_writes_survive_kills_and_a_batch_is_whole_or_absent(start_process, tmp_path):
    draws, expected, maybe = random.Random(0), {}, {}
    for life, until in enumerate(["", "building", "compacted", None]):
        server = start_process(
            "--index", tmp_path / "new", "--writable", env={"RERANKD_COMPACT_AFTER_WRITES": "6"}
        ).wait()
        found = texts(server.client)
        assert found in (expected, maybe)
        if until is None:
            break

        def kill(server=server, until=until):
            wait_until((tmp_path / "new/building").exists if until == "building" else lambda: until in server.log)
            time.sleep(0.15)
            server.process.kill()

        expected, killer = found, threading.Thread(target=kill)
        killer.start()
        with pytest.raises(RerankdError, match="UNAVAILABLE"):
            for step in range(100_000):
                ids = draws.sample("abcdefghij", 3)
                if step % 3 == 2:
                    maybe = {key: text for key, text in expected.items() if key not in ids}
                    server.client.delete(ids)
                else:
                    maybe = expected | dict.fromkeys(ids, f"pump {life} {step}")
                    server.client.upsert([{"id": one, "text": maybe[one]} for one in ids])
                expected = maybe
                time.sleep(0.03)
        killer.join()
        server.process.wait()
    assert server.client.info().index.generation > 1


def test_another_server_follows_and_the_command_writes_a_file_of_changes(start_server, tmp_path):
    def start(**settings):
        return start_server(
            open_runtime=lambda config: Runtime.open(config.model_copy(update={"index": tmp_path / "new"})), **settings
        )

    def write(*words):
        return (
            CliRunner()
            .invoke(app, ["write", *map(str, words), "--target", writer.address], catch_exceptions=False)
            .stdout
        )

    writer, follower = start(writable=True, compact_after_writes=4, max_pending_writes=3), start(reload_interval_s=0.05)
    (tmp_path / "changes.csv").write_text("ID;Text;year\na;pump one;2024\nb;pump two;2025\nc;pump three;2025\n")
    assert write(tmp_path / "changes.csv") == "Wrote 3 documents, and deleted 0.\n"
    wait_until(lambda: len(texts(follower.client)) == 3)
    assert (
        write("--delete", "b", "--delete", "z") == "Wrote 0 documents, and deleted 1 (1 of the ids were not there).\n"
    )
    wait_until(lambda: follower.client.info().index.generation == 2)
    assert [hit.id for hit in follower.client.search("pump", filter={"year": 2025}).hits] == ["c"]
    with pytest.raises(InputError, match="is both in"):
        write(tmp_path / "changes.csv", "--delete", "a")
    with pytest.raises(RerankdError, match=r"FAILED_PRECONDITION: .* --writable"):
        follower.client.delete(["a"])

    writer.runtime.scheduler.pause(True)
    waiting = threading.Thread(target=writer.client.upsert, args=[[{"id": one, "text": f"new {one}"} for one in "xyz"]])
    waiting.start()
    wait_until(lambda: writer.runtime.writes[""].pending_count)
    with pytest.raises(RerankdError, match="max_pending_writes") as caught:
        writer.client.delete(["a"])
    writer.runtime.scheduler.pause(False)
    waiting.join()
    assert caught.value.retry_after_s and writer.client.info().index.document_count == 5
