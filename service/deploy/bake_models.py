"""Fill the caches so that a server starts with no network and writes nothing, on whatever CPU it finds."""

import argparse
import os
import sys

from rerankd.common.errors import RerankdError
from rerankd.models import defaults
from rerankd.models.files import find
from rerankd.models.loading import load_embedder, load_reranker
from rerankd.models.onnx_engine import PRECISIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rerankers", nargs="*", metavar="NAME", help="in place of the two default ones")
    parser.add_argument("--embedders", nargs="*", metavar="NAME", help="in place of the default one")
    given = parser.parse_args()
    for load, names in (
        (load_reranker, given.rerankers or [defaults.CHEAP_MODEL, defaults.STRONG_MODEL]),
        (load_embedder, given.embedders or [defaults.EMBEDDING_MODEL]),
    ):
        for name in names:
            # An export is found by its model's file times, and a reproducible build sets back any later than its own.
            for path in find(name).folder.iterdir():
                os.utime(path, (0, 0))
            # The CPU that serves may fail the parity check at a precision that this one passes.
            for precision in PRECISIONS:
                load(name, device="cpu", precision=precision)
            print(f"baked {name}")


if __name__ == "__main__":
    try:
        main()
    except RerankdError as error:
        sys.exit(f"error: {error}")
