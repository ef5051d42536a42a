"""The entry point: gathers the commands, and turns an expected failure into one line."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from rerankd import __version__
from rerankd.cli.backup import backup
from rerankd.cli.compare import compare
from rerankd.cli.demo import demo
from rerankd.cli.experiment import experiment
from rerankd.cli.feedback import feedback
from rerankd.cli.finetune import finetune
from rerankd.cli.headroom import headroom
from rerankd.cli.index import index
from rerankd.cli.judge import judge
from rerankd.cli.learn import learn
from rerankd.cli.loadtest import loadtest
from rerankd.cli.negatives import negatives
from rerankd.cli.search import search
from rerankd.cli.serve import serve
from rerankd.cli.suggest import suggest
from rerankd.cli.sweep import sweep
from rerankd.cli.traffic import traffic
from rerankd.cli.tune import tune
from rerankd.cli.write import write
from rerankd.common.errors import RerankdError
from rerankd.common.platforms import check_platform

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_COMMANDS_BY_TASK: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo, index, serve, search, learn],
    "Run a server": [write, suggest, feedback, backup, loadtest],
    "Measure the ranking": [traffic, judge, sweep, headroom, compare, experiment],
    "Improve it further": [tune, negatives, finetune],
}
for task, commands in _COMMANDS_BY_TASK.items():
    for command in commands:
        app.command(rich_help_panel=task)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rerankd {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hybrid search and cascade reranking over gRPC, as deep as the latency budget allows."""
    check_platform()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that cannot show a character
    try:
        app(prog_name="rerankd")
    except (RerankdError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: this command needs {error.name}, which is not installed; an image with baked models lacks it")
