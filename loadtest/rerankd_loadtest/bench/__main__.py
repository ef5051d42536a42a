import sys

import typer

from rerankd.common.errors import RerankdError
from rerankd_loadtest.bench.backends import engines
from rerankd_loadtest.bench.budgets import budgets
from rerankd_loadtest.bench.ceiling import ceiling
from rerankd_loadtest.bench.clicks import clicks
from rerankd_loadtest.bench.defaults import defaults
from rerankd_loadtest.bench.documents import documents
from rerankd_loadtest.bench.first_stage import first_stage
from rerankd_loadtest.bench.history import history
from rerankd_loadtest.bench.indexing import indexing
from rerankd_loadtest.bench.judging import judging
from rerankd_loadtest.bench.large_history import large_history
from rerankd_loadtest.bench.large_log import large_log
from rerankd_loadtest.bench.learning import learning
from rerankd_loadtest.bench.load import load
from rerankd_loadtest.bench.long_lists import long_lists
from rerankd_loadtest.bench.models import models
from rerankd_loadtest.bench.neighbours import neighbours
from rerankd_loadtest.bench.overhead import overhead
from rerankd_loadtest.bench.quality import quality
from rerankd_loadtest.bench.ranker import ranker
from rerankd_loadtest.bench.replicas import replicas
from rerankd_loadtest.bench.respelling import respelling
from rerankd_loadtest.bench.scale import scale
from rerankd_loadtest.bench.scale_build import scale_build
from rerankd_loadtest.bench.service_cost import service_cost
from rerankd_loadtest.bench.shocks import shocks
from rerankd_loadtest.bench.speed import speed
from rerankd_loadtest.bench.traffic import traffic
from rerankd_loadtest.bench.weights import weights
from rerankd_loadtest.bench.writes import writes

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    quality,
    budgets,
    load,
    shocks,
    neighbours,
    first_stage,
    speed,
    models,
    long_lists,
    writes,
    overhead,
    ceiling,
    defaults,
    weights,
    learning,
    history,
    large_history,
    clicks,
    large_log,
    traffic,
    ranker,
    judging,
    indexing,
    documents,
    respelling,
    engines,
    scale_build,
    scale,
    service_cost,
    replicas,
):
    app.command()(command)

try:
    app()
except RerankdError as error:
    sys.exit(f"error: {error}")
