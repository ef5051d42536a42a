"""How well a language model's grades agree with those of NIST's assessors, on DL19."""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rerankd.common.errors import UnavailableError
from rerankd.inputs.corpus import read_corpus
from rerankd_loadtest.bench.data import DL19
from rerankd_loadtest.bench.table import header, row

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_START_S = 600


@contextmanager
def language_model_server(model: str) -> Iterator[str]:
    """The address of `transformers serve`, on a free loopback port."""
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--host", "127.0.0.1"]
    command += ["--port", "0", "--device", "cpu", "--dtype", "float32"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            give_up = time.monotonic() + _START_S
            while not (found := re.search(r"running on (http://[\d.]+:\d+)", said := Path(log.name).read_text())):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise UnavailableError(f"transformers serve did not start: {said}")
                time.sleep(0.1)
            yield f"{found[1]}/v1"
        finally:
            process.kill()


def judging(pairs: int = 30, model: str = SMALL_MODEL, endpoint: str | None = None) -> None:
    """On judged pairs drawn at random. Without --endpoint, `transformers serve` runs the model here."""
    from rerankd.offline.judging.agreement import RELEVANT_GRADE, TOP_GRADE, agreement
    from rerankd.offline.judging.endpoint import KEY_VARIABLE, ModelEndpoint
    from rerankd.offline.judging.labelling import ModelAnswers, label
    from rerankd.offline.judging.report import kappa

    corpus = {one.id: f"{one.title} {one.text}".strip() for one in read_corpus(DL19.folder)}
    judged = sorted((query, doc) for query, grades in DL19.qrels.items() for doc in grades if doc in corpus)
    nist = {(query, doc): DL19.qrels[query][doc] for query, doc in random.Random(0).sample(judged, pairs)}
    with (
        tempfile.TemporaryDirectory(prefix="rerankd-bench-") as scratch,
        nullcontext(endpoint) if endpoint else language_model_server(model) as url,
    ):
        answers = ModelAnswers(Path(scratch, "answers.csv"), model)
        labeller = ModelEndpoint(url=url, model=model, key=os.environ.get(KEY_VARIABLE) if endpoint else None)
        done = label({key: (DL19.queries[key[0]], corpus[key[1]]) for key in nist}, labeller, answers, give_up=False)
        unread = Counter(one.answer for one in ModelAnswers(answers.path, model).labels if one.grade is None)

    grades, scale = answers.grades, range(TOP_GRADE + 1)
    print(f"{pairs} of the {len(judged):,} judged pairs whose passage is in the corpus.")
    print(f"{model} graded {done.graded}; {done.unreadable} answers could not be read, and {done.failed} calls failed.")
    for answer, count in unread.most_common(3):
        print(f"Not read, {count} times: {answer!r}")
    commonest = Counter(nist.values()).most_common(1)[0][0]
    header("labeller", "pairs", "exact", "kappa", f"binary (grade {RELEVANT_GRADE} and up)", "binary kappa")
    for name, given in ((model, grades), (f"always {commonest}", dict.fromkeys(grades or nist, commonest))):
        if found := agreement(nist, given):
            figures = f"{found.exact:.1%}", kappa(found.kappa), f"{found.binary:.1%}", kappa(found.binary_kappa)
            row(name, found.pairs, *figures)
    cells = Counter((grade, grades.get(key)) for key, grade in nist.items())
    header("NIST", *(f"model: {grade}" for grade in scale), "unjudged")
    for theirs in scale:
        row(theirs, *(cells[theirs, its] for its in (*scale, None)))
