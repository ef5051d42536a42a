"""Runs builds in forks of one process that has the model loaded, and kills each at a chosen line of the source.

python killing.py INDEX OUT builds CHANGED into copies of INDEX below OUT, which are named after those lines.
"""

import os
import random
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

from rerankd.index.build import build, embedding
from rerankd.index.manifest import Settings
from rerankd.inputs.corpus import Document
from rerankd.models import defaults
from rerankd.models.loading import load_embedder, load_window

RANDOM_KILLS = 20
CHANGED = {f"new-{n}": f"Train {n} leaves from platform {n * n}." for n in range(12)} | {"cat": "Kittens sleep."}


def traced_build(path, embedder, at_line):
    def trace(frame, event, argument):
        file = Path(frame.f_code.co_filename)
        if not file.is_relative_to(Path(build.__file__).parents[1]):
            return None
        if event == "line":
            at_line(f"{file.stem}-{frame.f_code.co_name.strip('<>')}-{frame.f_lineno}")
        return trace

    documents = [Document(doc_id, "", text, {"id": doc_id}) for doc_id, text in CHANGED.items()]
    sys.settrace(trace)
    build.build_index(documents, path, Settings(chunking=False), lambda name: embedder, load_window)
    sys.settrace(None)


def killed_build(path, embedder, line, visit):
    visits = Counter()

    def at_line(reached):
        visits[reached] += 1
        if visits[line] == visit:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            traced_build(path, embedder, at_line)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, line


def main(index, out):
    embedding._BATCH_PASSAGES = 4
    embedder, chance, visits = load_embedder(defaults.EMBEDDING_MODEL), random.Random(8), Counter()
    traced_build(shutil.copytree(index, out / "whole"), embedder, lambda line: visits.update([line]))
    # Chance would seldom meet the few lines that matter most.
    steps = ("generations-publish-", "generations-make_current-", "generations-prune-")
    publishing = [line for line in visits if line.startswith(steps)]
    for line in chance.sample(sorted(set(visits) - set(publishing)), RANDOM_KILLS) + publishing:
        killed_build(shutil.copytree(index, out / line), embedder, line, chance.randint(1, visits[line]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
