"""The trained model's folder, which appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rerankd.common.disk import sync
from rerankd.common.errors import InputError

REPORT_FILE = "finetune.json"


def check_free(out: Path, overwrite: bool) -> None:
    """Even with `overwrite`, only a trained model is replaced, so that a mistyped path cannot cost other files."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / REPORT_FILE).is_file():
        raise InputError(f"--out {out} exists, and is not a model that `rerankd finetune` wrote; give another")
    if not overwrite:
        raise InputError(f"--out {out} holds a model already; give another, or --overwrite")


@contextmanager
def drafting(out: Path, overwrite: bool) -> Iterator[Path]:
    """A folder of the same name, which takes the place of `out` if the block succeeds."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}.", suffix=".part", dir=out.parent) as scratch:
        draft = Path(scratch, "new", out.name)
        old = Path(scratch, "old")
        draft.mkdir(parents=True)
        yield draft
        # safetensors makes its file private, and the server may run as another user.
        for path in filter(Path.is_file, draft.rglob("*")):
            path.chmod(draft.stat().st_mode & 0o666)
            sync(path)
        # Training takes long enough for something else to have appeared there.
        check_free(out, overwrite)
        try:
            if out.exists():
                out.rename(old)
            draft.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)
