"""Mixed traffic for a long time, to show whether memory, threads or open files grow."""

import asyncio
import random
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from rerankd import sample
from rerankd.index.generations import current_generation, generation_folder
from rerankd.inputs.corpus import read_corpus
from rerankd.inputs.queries import read_queries
from rerankd_client import AsyncClient, RerankdError
from rerankd_loadtest import arrivals
from rerankd_loadtest.bench.servers import Running, run_command, running_server
from rerankd_loadtest.bench.table import header, row

_KINDS = ("search", "filtered search", "rerank", "HTTP rerank", "bad request")
_CANCELLED_SHARE = 0.2
# Small enough to fill in the first minute, so that later growth is a leak.
_BOUNDS = {"score_cache_size": 5000, "request_log_max_bytes": 2**22}


def soak(minutes: int = 15, rate: float = 10) -> None:
    """With the caches, metrics and request log on, a fifth of the calls cancelled, and a new generation each minute."""
    with tempfile.TemporaryDirectory(prefix="rerankd-bench-") as scratch:
        index, log = Path(scratch, "index"), Path(scratch, "log")
        run_command("index", sample.FOLDER, out=index)
        with running_server({}, (), index=index, http_port=0, request_log=log, **_BOUNDS) as server:
            asyncio.run(_soak(server, index, minutes, rate))


async def _soak(server: Running, index: Path, minutes: int, rate: float) -> None:
    async with AsyncClient(server.address) as client, aiohttp.ClientSession(f"http://{server.http_address}") as web:
        traffic = _Traffic(client, web)
        header("minute", "calls so far", "generation", "resident MB", "threads", "open files")
        for minute in range(1, minutes + 1):
            _publish_again(index)
            async with asyncio.TaskGroup() as calls:
                start = time.monotonic()
                for offset_s in arrivals.poisson(rate, 60, seed=minute):
                    await asyncio.sleep(start + offset_s - time.monotonic())
                    calls.create_task(traffic.send())
            async with web.get("/metrics", raise_for_status=True) as scraped:
                await scraped.read()
            info, files = await client.info(), len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
            figures = (server.status("VmRSS") // 1024, server.status("Threads"), files)
            row(minute, traffic.endings.total(), info.index and info.index.generation, *figures)
    header("ending", "calls")
    for ending, count in traffic.endings.most_common():
        row(ending, count)


def _publish_again(index: Path) -> None:
    generation = current_generation(index)
    copy = shutil.copytree(generation_folder(index, generation), index / "copy")
    copy.rename(generation_folder(index, generation + 1))


class _Traffic:
    def __init__(self, client: AsyncClient, web: aiohttp.ClientSession) -> None:
        self.endings: Counter[str] = Counter()
        self._client, self._web, self._random = client, web, random.Random(0)
        self._queries = list(read_queries(sample.FOLDER).values())
        self._texts = [document.text for document in read_corpus(sample.FOLDER)]

    async def send(self) -> None:
        patience_s = self._random.uniform(0, 0.05) if self._random.random() < _CANCELLED_SHARE else 60
        try:
            ending = await asyncio.wait_for(self._call(self._random.choice(_KINDS)), patience_s)
        except TimeoutError:
            ending = "cancelled" if patience_s < 1 else "no reply in a minute"
        except RerankdError as error:
            ending = error.code.name
        self.endings[ending] += 1

    async def _call(self, kind: str) -> str:
        draw = self._random
        query, budget_ms = f"{draw.choice(self._queries)} {draw.randrange(100)}", draw.choice((50, 100, 400))
        texts = [f"{text} {draw.randrange(100)}" for text in draw.choices(self._texts, k=draw.choice((5, 50, 500)))]
        if kind == "HTTP rerank":
            body, headers = {"query": query, "documents": texts}, {"X-Rerankd-Budget-Ms": str(budget_ms)}
            async with self._web.post("/v2/rerank", json=body, headers=headers) as reply:
                await reply.read()
                return f"HTTP {reply.status}"
        if kind == "rerank":
            await self._client.rerank(query, texts, budget_ms=budget_ms)
        elif kind == "bad request":
            await self._client.rerank(" ", texts)
        else:
            where = {"plan": ["Team", str(draw.random())]} if kind == "filtered search" else None
            await self._client.search(query, filter=where, budget_ms=budget_ms)
        return "OK"
