"""Fill the caches so that a server starts with no network and writes nothing, on whatever CPU it finds."""

import argparse
import os
import sys

from rerankd.common.errors import RerankdError
from rerankd.models import defaults
from rerankd.models.files import cache_root, find
from rerankd.models.loading import bake_embedder, bake_reranker
from rerankd.models.native.library import prebuild


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rerankers", nargs="*", metavar="NAME", help="in place of the two default ones")
    parser.add_argument("--embedders", nargs="*", metavar="NAME", help="in place of the preset's own")
    parser.add_argument("--models", choices=defaults.PRESETS, default="english", help="the preset to start from")
    parser.add_argument("--kernels-only", action="store_true", help="compile the native engine, and fetch no model")
    given = parser.parse_args()
    preset = defaults.PRESETS[given.models]
    prebuild()  # into the package, since users mount a folder over the cache
    if given.kernels_only:
        return
    for bake, names in (
        (bake_reranker, given.rerankers or [preset.cheap_model, preset.strong_model]),
        # An index or a memory keeps the embedder that made it, and a baked image cannot fetch or export another.
        (bake_embedder, given.embedders or [preset.embedding_model, preset.earlier_embedding_model]),
    ):
        for name in names:
            # An export is found by its model's file times, and a reproducible build sets back any later than its own.
            for path in find(name).folder.iterdir():
                os.utime(path, (0, 0))
            if not bake(name):
                (cache_root() / "needs-torch").touch()
            print(f"baked {name}")


if __name__ == "__main__":
    try:
        main()
    except RerankdError as error:
        sys.exit(f"error: {error}")
