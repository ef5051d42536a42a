"""Replaces a config all at once, so that a server reads the old one or the new one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rerankd.common.disk import sync
from rerankd.inputs.lines import write_lines


@contextmanager
def drafted(config: Path, text: str) -> Iterator[Path]:
    """A private file beside the config, where its relative paths mean the same."""
    with tempfile.NamedTemporaryFile(dir=config.parent, prefix=".", suffix=".toml") as draft:
        write_lines(Path(draft.name), [text])
        yield Path(draft.name)


def replace_config(config: Path, draft: Path, source: Path | None = None) -> None:
    """It is left no more readable than it was, or than `source`, whose secrets it may hold. A link is followed."""
    target = config.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        new = Path(scratch, target.name)
        new.write_bytes(draft.read_bytes())
        for private in (source, target):
            if private and private.exists():
                new.chmod(new.stat().st_mode & (private.stat().st_mode | 0o600))
        sync(new)
        new.replace(target)
    sync(target.parent)
