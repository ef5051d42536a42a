"""A model as transformers computes it, which every faster engine is made from and held to."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rerankd.models.blueprint import Blueprint, blueprint_of, smooth
from rerankd.models.files import CannotBuildError, ModelFiles
from rerankd.models.network import Floats, Network, Output
from rerankd.models.parity import Parity
from rerankd.models.tokens import Encoded

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Original:
    """The model on torch. Only the jobs of its exporter use it."""

    source: ModelFiles
    output: Output
    probes: Sequence[Encoded] = field(compare=False)

    @cached_property
    def network(self) -> Any:
        from rerankd.models import torch_engine

        return torch_engine.load(self.source, self.output, "cpu", self.probes[0])

    def load(self) -> None:
        _ = self.network

    def blueprint(self, smoothed: bool) -> Blueprint:
        blueprint = blueprint_of(self.network.module, self.output)
        if smoothed:
            smooth(blueprint, lambda: self.network.run(self._calibration))
        return blueprint

    def results(self) -> bytes:
        saved = io.BytesIO()
        np.savez(saved, *self.network.run(self.probes))
        return saved.getvalue()

    @property
    def _calibration(self) -> list[Encoded]:
        """The probes with a third of their words drawn at random, so that they reach the whole vocabulary."""
        random = np.random.default_rng(0)
        tokenizer = self.source.tokenizer()
        inputs = []
        special = list(tokenizer.get_added_tokens_decoder())
        size = tokenizer.get_vocab_size(with_added_tokens=False)
        for probe in self.probes:
            drawn = random.integers(size, size=len(probe.ids), dtype=np.int32)
            kept = np.isin(probe.ids, special) | np.isin(drawn, special) | (random.random(len(drawn)) > 1 / 3)
            inputs.append(Encoded(np.where(kept, probe.ids, drawn), probe.types, truncated=False))
        return inputs


class Reference:
    """What is made from the original is cached, so only a first load needs torch."""

    def __init__(self, source: ModelFiles, output: Output, parity: Parity) -> None:
        self.source = source
        self.output = output
        self.parity = parity
        self.original = Original(source, output, parity.inputs)
        self._loaded = False

    def cached(self, filename: str, build: Callable[[Original], bytes], read: Callable[[Path], T]) -> T:
        """`build` may run in another process, so it must be something that pickle can send."""

        def export() -> bytes:
            if not find_spec("torch"):
                raise CannotBuildError(
                    f"model {self.source.name} has not been exported as {filename}, and torch is not installed to do "
                    "it; bake it into the image"
                )
            if not self._loaded:
                # First, so that a model which cannot be loaded gives its error and no other line.
                self.source.exporter.run(Original.load, self.original)
                log.info("preparing %s; later starts use the cached result", self.source.name)
                self._loaded = True
            return self.source.exporter.run(build, self.original)

        return self.source.cached(filename, export, read)

    def check(self, network: Network) -> tuple[float, str]:
        """Its error on the probes and, if that is too large, the words to say so."""
        error, limit = self.parity.compare(network.run(self.parity.inputs), self.expected)
        return error, "" if error <= limit else f"failed the parity check (error {error:.3g}, limit {limit:.3g})"

    @cached_property
    def expected(self) -> list[Floats]:
        return self.cached(f"{self.output}-{self.parity.key}.npz", Original.results, _read_arrays)


def _read_arrays(path: Path) -> list[Floats]:
    with np.load(path) as saved:
        return [saved[name] for name in saved.files]
