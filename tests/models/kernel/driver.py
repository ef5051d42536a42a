"""Any build of the kernel, from any compiler, run in a process of its own by driver.c."""

import ctypes
import io
import itertools
import json
import os
import struct
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from rerankd.models.files import find
from rerankd.models.native import compiler, engine, library
from rerankd.models.native.runs import RESULT, PairsStruct, RerankerStruct
from rerankd.models.native.wordpiece import WordPieceStruct

SANITIZED = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_UNSUPPORTED = 3

# Once they are asked for, a missing tool fails these tests.
only_from_make = pytest.mark.skipif(
    not os.environ.get("TEST_TOOLCHAINS"), reason="`make test-arm` and `make test-compilers` run these"
)


class UnsupportedError(Exception):
    """The build said that the CPU lacks its instructions."""


@dataclass(frozen=True)
class Program:
    driver: Path
    kernel: Path

    @classmethod
    def compile(cls, folder, name, command):
        [instructions] = [one for one in compiler.INSTRUCTION_SETS if one.name == name]
        program = cls(folder / "driver", folder / f"{name}.so")
        # The command's flags go last, where they override the kernel's own.
        instructions = replace(instructions, flags=(*instructions.flags, *command[1:]))
        program.kernel.write_bytes(compiler.compile_kernel(instructions, command[:1]))
        subprocess.run([*command, Path(__file__).with_name("driver.c"), "-o", program.driver, "-ldl"], check=True)
        return program

    def run(self, packed, inputs, emulator=()):
        """As NativeNetwork.run, for the packed model at that path."""
        described, arrays = packed.read_bytes().split(b"\n", 1)
        model = json.loads(described)
        columns = model["head"][-1]["outputs"] if model["head"] else model["width"]
        rows = [1 if model["head"] or model["first_only"] else len(one.ids) for one in inputs]
        parts = [*_Memory(model, arrays).parts(), _numbers(len(inputs))]
        for one, count in zip(inputs, rows, strict=True):
            parts.append(_numbers(len(one.ids), 4 * count * columns))
            parts += [_block(np.asarray(array, np.int32).tobytes()) for array in (one.ids, one.types)]
        outputs = np.frombuffer(self._drive("inputs", parts, emulator), np.float32)
        return np.split(outputs.reshape(sum(rows), columns), np.cumsum(rows)[:-1])

    def score(self, packed, reranker, runs, emulator=()):
        """As NativePairs.score, for each query and its passages. A pair that did not end has None for its result."""
        described, arrays = packed.read_bytes().split(b"\n", 1)
        memory = _Memory(json.loads(described), arrays)
        encoder = reranker.encoder
        tables = encoder.wordpiece._tables
        # The program fills these two for itself.
        emptied = {name: np.zeros_like(tables[name]) for name in ("characters", "slots")}
        wordpiece = memory.add_struct(WordPieceStruct, _fields(encoder.wordpiece._struct) | tables | emptied)
        pointers = {"layout_ids": encoder.layout.ids, "layout_types": encoder.layout.types}
        pointers |= {"model": _Block(0), "wordpiece": wordpiece}
        shared = memory.add_struct(RerankerStruct, _fields(reranker.struct) | pointers)
        numbers = []
        for query, passages in runs:
            tokens, texts = encoder.query(query), [passage.encode() for passage in passages]
            results = memory.add_array(np.zeros(len(texts), RESULT))
            fields = {
                "reranker": shared,
                "query": tokens.ids,
                "passages": np.frombuffer(b"".join(texts), np.uint8),
                "starts": np.cumsum([0, *map(len, texts)], dtype=np.int64),
                "candidates": np.arange(len(texts), dtype=np.int64),
                "costs_s": np.zeros(len(texts)),
                "results": results,
                "query_count": len(tokens.ids),
                "query_cut": tokens.cut,
            }
            numbers += [memory.add_struct(PairsStruct, fields).number, results.number, len(texts)]
        codes = np.flatnonzero(tables["characters"][:, 0]).astype(np.uint32)
        parts = [*memory.parts(), _numbers(wordpiece.number)]
        parts += [_block(codes.tobytes()), _block(tables["characters"][codes].tobytes())]
        parts.append(_numbers(len(codes), encoder.max_tokens, RESULT.itemsize, len(runs), *numbers))

        output, scored = io.BytesIO(self._drive("texts", parts, emulator)), []
        for _, passages in runs:
            results = np.frombuffer(output.read(len(passages) * RESULT.itemsize), RESULT)
            scored += [one if ended else None for one, ended in zip(results, output.read(len(passages)), strict=True)]
        return scored

    def _drive(self, mode, parts, emulator):
        done = subprocess.run(
            [*emulator, self.driver, self.kernel, mode],
            input=b"".join(parts),
            capture_output=True,
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},  # the driver keeps its model to the end
            timeout=300,
        )
        if done.returncode == _UNSUPPORTED:
            raise UnsupportedError
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout


def packed_file(model):
    """Of a model that has been loaded on the native engine."""
    [path] = find(model)._cache.glob("*-native.bin")
    return path


def run_here(packed, inputs, name=None):
    """On the build that a server would load, or on the one that is named."""
    return engine.NativeNetwork(packed, library.build(name) if name else library.fastest()).run(inputs)


def relative_error(ours, theirs):
    """The largest distance between two rows, as a share of the longest row. A NaN anywhere gives NaN."""
    ours, theirs = np.concatenate(ours), np.concatenate(theirs)
    return np.linalg.norm(ours - theirs, axis=1).max() / np.linalg.norm(theirs, axis=1).max()


class _Block(NamedTuple):
    number: int


class _Memory:
    """A packed model as blocks of memory and the pointers between them, laid out by library.py's structs."""

    def __init__(self, model, arrays):
        self._blocks = []
        self._block_pointers = []
        self._array_pointers = []
        self._arrays = arrays
        self._add_structs(library.ModelStruct, [model])

    def add_struct(self, kind, fields):
        return _Block(self._add_structs(kind, [fields]))

    def add_array(self, array):
        self._blocks.append(array.tobytes())
        return _Block(len(self._blocks) - 1)

    def parts(self):
        starts = sorted({start for _, _, start in self._array_pointers})
        arrays = [self._arrays[start:end] for start, end in itertools.pairwise([*starts, len(self._arrays)])]
        numbers = {start: number for number, start in enumerate(starts, len(self._blocks))}
        pointers = self._block_pointers + [(block, at, numbers[start]) for block, at, start in self._array_pointers]
        blocks = self._blocks + arrays
        return [_numbers(len(blocks)), *map(_block, blocks), _numbers(len(pointers), *itertools.chain(*pointers))]

    def _add_structs(self, kind, items):
        block, size = len(self._blocks), ctypes.sizeof(kind)
        self._blocks.append(bytearray(size * len(items)))
        for number, item in enumerate(items):
            self._write(block, number * size, kind, item)
        return block

    def _write(self, block, at, kind, value):
        if isinstance(value, dict):
            kinds = dict(kind._fields_)
            for name, field in value.items():
                self._write(block, at + getattr(kind, name).offset, kinds[name], field)
        elif isinstance(value, list):
            self._block_pointers.append((block, at, self._add_structs(kind._type_, value)))
        elif isinstance(value, np.ndarray):
            self._write(block, at, kind, self.add_array(value))
        elif isinstance(value, _Block):
            self._block_pointers.append((block, at, value.number))
        elif kind is ctypes.c_void_p and value is not None:
            self._array_pointers.append((block, at, value))
        else:
            self._blocks[block][at : at + ctypes.sizeof(kind)] = bytes(kind(value))


def _fields(mirror):
    return {name: getattr(mirror, name) for name, _ in mirror._fields_}


def _numbers(*numbers):
    return struct.pack(f"={len(numbers)}q", *numbers)


def _block(content):
    return _numbers(len(content)) + content
