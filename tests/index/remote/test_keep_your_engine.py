"""The guide's own commands and examples, against PostgreSQL and OpenSearch, with what `rerankd learn` wrote."""

import csv
import json
import os
import random
import re
import shlex
import socket
import subprocess
import sys
from contextlib import chdir, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from rerankd_client import Event
from rerankd_loadtest.bench.backend_servers import postgresql_programs, temporary_postgresql
from tests.server.test_feedback import joined
from tests.support.servers import LONG_BUDGET_MS, ProcessServer
from tests.support.waiting import PATIENCE_S, wait_until
from tests.support.web import call

GUIDE = Path(__file__).parents[3] / "docs/how-to/keep-your-engine.md"
COLOURS = ("black", "blue", "brown", "green", "grey", "red", "white", "yellow")
# By the word in their titles: the rest of the title, the description, and users' own word, which no text has.
KINDS = {
    "boots": ("rubber boots", "Waterproof boots for rain and mud.", "wellies"),
    "umbrella": ("folding umbrella", "A small umbrella that fits in a bag.", "brolly"),
    "sweater": ("wool sweater", "A warm sweater for winter.", "jumper"),
    "sneakers": ("canvas sneakers", "Light sneakers for every day.", "plimsolls"),
    "flashlight": ("pocket flashlight", "A bright flashlight with a strap.", "torch"),
    "backpack": ("hiking backpack", "A backpack that holds thirty litres.", "rucksack"),
}
FAVOURITE, SOLD_OUT = "boots-green", "boots-red"
PRODUCTS = [
    {"sku": f"{kind}-{colour}", "title": f"{colour.title()} {name}", "description": description, "rating": 4.5}
    for kind, (name, description, _) in KINDS.items()
    for colour in COLOURS
]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE.read_text(), re.DOTALL | re.MULTILINE)


def commands():
    """The arguments of the guide's commands: to learn, to serve, and to learn again."""
    return [shlex.split(line)[1:] for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]


def run(arguments, folder):
    done = subprocess.run([sys.executable, "-m", "rerankd", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def made_up_clicks():
    """Whatever they call a thing, most users take the green one, and some the red."""
    chance = random.Random(0)
    start = datetime(2026, 3, 1, tzinfo=UTC)
    for number in range(900):
        kind, (name, _, own_word) = chance.choice(list(KINDS.items()))
        word = chance.choice([kind, name, own_word])
        [colour] = chance.choices(["green", "red", chance.choice(COLOURS)], [7, 2, 1])
        yield {
            "time": (start + timedelta(hours=number)).isoformat(),
            "session_id": f"visitor-{number}",
            "query": chance.choice(["{}", "{}", "cheap {}", "best {}", "{} sale"]).format(word),
            "doc_id": f"{kind}-{colour}",
        }


@pytest.fixture(scope="module")
def shop(opensearch_node, tmp_path_factory):
    """A folder in which the guide's first command has run, on files with the headers that the guide shows."""
    folder = tmp_path_factory.mktemp("shop")
    files = {"products.csv": PRODUCTS, "clicks.csv": made_up_clicks()}
    for (name, rows), sample in zip(files.items(), blocks("csv"), strict=True):
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, sample.splitlines()[0].split(","))
            writer.writeheader()
            writer.writerows(rows)
    run(commands()[0], folder)
    return folder


@pytest.fixture(scope="module")
def server(shop):
    flags = ["0" if flag == "8080" else flag for flag in commands()[1][1:]]
    with chdir(shop):
        started = ProcessServer(shop / "serve.log", *flags, env={"RERANKD_BUDGET_MS": str(LONG_BUDGET_MS)})
    with closing(started):
        yield started.wait()


def example(number, server, index="products", query="wellies"):
    """Runs one of the Python blocks, with other addresses, index, query and timeout, and returns its names."""
    code = blocks("python")[number]
    replacements = {
        'index="products"': f'index="{index}"',
        'search("wellies"': f'search("{query}"',
        "127.0.0.1:50051": server.address,
        "127.0.0.1:8080": server.http_address,
        "timeout_s=2": f"timeout_s={PATIENCE_S}",
        "timeout=2": f"timeout={PATIENCE_S}, trust_env=False",
    }
    for old, new in replacements.items():
        code = code.replace(old, new)
    names = {}
    exec(compile(code, GUIDE.name, "exec"), names)
    return names


@pytest.fixture
def postgresql_url(opensearch_node):
    if postgresql_programs() is None and not os.environ.get("CI"):
        pytest.skip("needs PostgreSQL's server; on Debian, run `apt-get install postgresql`")
    with temporary_postgresql() as url:
        with psycopg.connect(url) as connection:
            connection.execute(blocks("sql")[0])
            connection.cursor().executemany(
                "INSERT INTO products VALUES (%(sku)s, %(title)s, %(description)s, %(rating)s, %(in_stock)s)",
                [one | {"in_stock": one["sku"] != SOLD_OUT} for one in PRODUCTS],
            )
        yield url


@pytest.fixture
def products_index(opensearch, new_alias):
    name = new_alias()
    lines = []
    for one in PRODUCTS:
        lines += [{"index": {"_id": one["sku"]}}, one | {"in_stock": one["sku"] != SOLD_OUT}]
    assert not opensearch.bulk(index=name, body=lines, refresh=True)["errors"]
    return name


def check_search(engine, search, server):
    """Each function gives the ids for a query: the engine's own, and the example's."""
    assert engine("boots")[0] != FAVOURITE and search("boots")[0] == FAVOURITE
    assert engine("wellies") == [] and search("wellies")[0] == FAVOURITE
    assert SOLD_OUT in server.client.suggest("wellies").ids and SOLD_OUT not in search("wellies")
    assert len(set(search("boots"))) == len(search("boots"))


@contextmanager
def logging_a_click(shop):
    """The block must add one click on a first hit to the server's log."""

    def count():
        if not any((shop / "logs").rglob("*.jsonl")):
            return 0
        impressions, _ = joined(shop / "logs")
        return sum(one.clicks == [0] for one in impressions)

    before = count()
    yield
    wait_until(lambda: count() == before + 1)


def test_without_the_clicks_the_models_do_not_choose_the_favourite(server):
    documents = [{"id": one["sku"], "title": one["title"], "text": one["description"]} for one in PRODUCTS]
    assert server.client.rerank("boots", documents, prior_weight=0, mode="cascade").hits[0].id != FAVOURITE


def test_postgresql(server, shop, postgresql_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", postgresql_url)
    with logging_a_click(shop):
        names = example(0, server)
    with names["database"] as database, names["client"]:

        def engine(query):
            return [row["id"] for row in database.execute(names["MATCHING"], {"query": query})]

        def search(query):
            result = names["search"](query, "visitor")
            assert result.error is None
            return [hit.id for hit in result.hits]

        check_search(engine, search, server)
        assert FAVOURITE in search("'boots'; %")
    assert names["result"].hits[0].metadata == {"rating": 4.5}


def test_the_postgresql_example_outlives_an_outage(postgresql_url, monkeypatch, capsys):
    monkeypatch.setenv("DATABASE_URL", postgresql_url)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        names = example(0, SimpleNamespace(address=address, http_address=address), query="boots")
    with names["database"] as database, names["client"]:
        own_order = [row["id"] for row in database.execute(names["MATCHING"], {"query": "boots"})]
    assert [hit.id for hit in names["result"].hits] == own_order != []
    assert "The click was not recorded" in capsys.readouterr().out


def test_opensearch(server, shop, opensearch_url, products_index, monkeypatch):
    monkeypatch.setenv("OPENSEARCH_URL", opensearch_url)
    with logging_a_click(shop):
        names = example(1, server, products_index)
    with closing(names["opensearch"]), closing(names["rerankd"]):
        check_search(
            lambda query: list(names["fetch"]({"multi_match": {"query": query, "fields": ["title", "description"]}})),
            lambda query: [hit["id"] for hit in names["search"](query, "visitor")["hits"]],
            server,
        )


def test_the_connector_s_request_has_no_ids_and_gets_what_was_learned(server):
    action = json.loads(blocks("json")[0])
    boots = PRODUCTS[: len(COLOURS)]
    texts = [one["title"] + one["description"] for one in boots]
    body = action["request_body"]
    for name, value in {"query": "boots", "documents": json.dumps(texts), "top_n": str(len(texts))}.items():
        body = body.replace(f"${{parameters.{name}}}", value)
    results = call(server, action["url"].removeprefix("http://127.0.0.1:8080"), body).results
    assert len(results) == len(texts)
    assert [boots[index]["sku"] for index, _ in results[:2]] == [FAVOURITE, SOLD_OUT]


def test_the_nightly_command_reads_the_server_s_log(server, shop):
    result = server.client.rerank("boots", [{"id": FAVOURITE, "text": "Green rubber boots"}], session_id="nightly")
    with logging_a_click(shop):
        server.client.feedback(result.report.request_id, [Event(FAVOURITE)])
    report = json.loads(run([*commands()[2], "--json"], shop))
    assert report["traffic"]["events"]["counted"] >= 1
    assert "memory = " in (shop / "learned/rerankd.toml").read_text()
