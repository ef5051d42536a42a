"""A real server takes up new configs, and its log shows which served each request."""

from contextlib import closing
from operator import attrgetter

import pytest

from rerankd import sample
from rerankd.config.settings import Config
from rerankd.inputs.lines import write_lines
from rerankd.inputs.queries import read_queries
from rerankd.offline.evaluation.answers import load_records
from rerankd.pipeline.runtime import Runtime
from rerankd.records.reading import read_records
from rerankd.server.reloading import ConfigFile
from tests.offline.traffic.trends.test_command import marks_of, run
from tests.support.memories import remember
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import wait_until


def test_each_reloaded_config_is_marked_and_nothing_else_is_taken_for_one(sample_index, sample_index_path, tmp_path):
    queries = list(read_queries(sample.QUERIES).values())[:5]
    memory = remember(tmp_path, {queries[0]: {"change-password": 1.0}}, sample_index.embedder)
    path, log = tmp_path / "rerankd.toml", tmp_path / "log"
    path.write_text("")
    flags = {"index": sample_index_path, "request_log": log, "port": 0, "reload_interval_s": 0.02}
    file = ConfigFile(path, flags | {"budget_ms": LONG_BUDGET_MS, "cheap_k": 0, "strong_k": 0})
    runtimes, edited = [], attrgetter("synonyms", "rules", "top_n", "memory")

    def open_runtime(config):
        runtimes.append(Runtime.open(config))
        return runtimes[0]

    def serve(text=None, **options):
        if text is not None:
            write_lines(path, [text])  # in one step, or a poll could find it empty
            wanted = edited(file.load())
            wait_until(lambda: edited(runtimes[0].pipeline.written) == wanted)
        for query in queries * 8:
            server.client.search(query, **options)

    with closing(ThreadServer(file.load(), open_runtime, file)) as server:
        server.wait()
        serve()
        serve('synonyms = [["zorb", "blick"]]')
        serve(f'top_n = 7\n[[rules]]\nquery = "{queries[1]}"\npin = "change-password"')
        serve("")
        serve(top_n=3)
        serve(f'memory = "{memory.name}"', top_n=3)

    digests = [one.config_digest for one in read_records(log)]
    first, unseen, ruled = dict.fromkeys(digests)
    assert digests == [first] * 40 + [unseen] * 40 + [ruled] * 40 + [first] * 120
    assert marks_of(run(log)) == [
        f"config {unseen}",
        f"config {ruled} (top_n from 10 to 7, rules changed)",
        f"config {first} (top_n from 7 to 10, rules changed)",
        "a change in callers' options (top_n from 10 to 3)",
        f"memory {memory.name.removeprefix('memory-')}",
    ]
    assert load_records(log, None).versions == {"configs": 3}


def test_replicas_agree_on_the_digest(tmp_path):
    own = {
        "port": 1,
        "workers": 3,
        "index": tmp_path,
        "memory": tmp_path,
        "api_keys": "key",
        "cheap_model": "/models/a",
    }
    assert Config(**own).digest("weights") == Config().digest("weights") != Config().digest("other weights")


@pytest.mark.parametrize("setting", [{"arm_depth": 9}, {"instruction": "Rank"}, {"respell": True}])
def test_a_setting_that_can_change_a_reply_changes_the_digest(setting):
    assert Config(**setting).digest() != Config().digest()
