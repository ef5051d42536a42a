"""Compiles the C files beside it, once for each instruction set."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rerankd.common.errors import ModelError

_FOLDER = Path(__file__).parent
_FLAGS = ("-O2", "-std=gnu11", "-fPIC", "-ffp-contract=fast", "-fno-math-errno")
_AVX2 = ("-mavx2", "-mfma")
# GCC's early scheduling moves a tile's loads so far ahead that its sums no longer fit in registers. clang ignores this.
_NEON = ("-fno-schedule-insns",)


class NoKernelError(ModelError):
    """The native engine cannot be used here, or for this model."""


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architecture: str
    flags: tuple[str, ...]
    newest_instruction: str

    def filename(self) -> str:
        """It changes with the sources, so that an upgrade never loads an older build."""
        sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]")))
        digest = hashlib.sha256(sources + repr((sys.platform, _FLAGS, self.flags)).encode()).hexdigest()[:12]
        return f"{self.name}-{digest}.so"


# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet("vnni", "x86_64", (*_AVX2, "-mavx512bw", "-mavx512vnni"), "vpdpbusd %zmm0, %zmm0, %zmm0"),
    InstructionSet("avx512", "x86_64", (*_AVX2, "-mavx512bw"), "vpmaddubsw %zmm0, %zmm0, %zmm0"),
    InstructionSet("avx2", "x86_64", _AVX2, "vpmaddubsw %ymm0, %ymm0, %ymm0"),
    InstructionSet("i8mm", "arm64", (*_NEON, "-march=armv8.2-a+dotprod+i8mm"), "usmmla v0.4s, v0.16b, v0.16b"),
    InstructionSet("dotprod", "arm64", (*_NEON, "-march=armv8.2-a+dotprod"), "sdot v0.4s, v0.16b, v0.16b"),
)


def architecture() -> str:
    machine = platform.machine()
    return "arm64" if machine == "aarch64" else machine


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    path = shutil.which(command[0])
    if not path:
        raise NoKernelError(f"the faster native engine needs a C compiler once, and {command[0]} was not found")
    if sys.platform != "darwin":
        return command
    # Without the tools, the compilers in /usr/bin are stubs that open a dialog.
    if Path(path).parent == Path("/usr/bin") and subprocess.run(["xcode-select", "-p"], capture_output=True).returncode:
        raise NoKernelError("the faster native engine needs a C compiler once; run `xcode-select --install`")
    # Under Rosetta, the compiler's own architecture may not be Python's.
    return [*command, "-arch", architecture()]


def compile_kernel(instructions: InstructionSet, compiler: Sequence[str]) -> bytes:
    def run(*arguments: str | Path) -> None:
        done = subprocess.run([*compiler, *_FLAGS, *instructions.flags, *arguments], capture_output=True, text=True)
        if done.returncode:
            lines = done.stderr.strip().splitlines() or [f"it exited with status {done.returncode}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[0])
            raise NoKernelError(
                f"{compiler[0]} could not compile the native engine for {instructions.name}: {cause.strip()[:200]}"
            )

    with tempfile.TemporaryDirectory() as scratch:
        probe, out = Path(scratch, "probe.c"), Path(scratch, "kernel.so")
        # No failure is remembered, since the compiler may be mended. This finds an old assembler or missing headers at
        # once, where the whole kernel would take seconds at every start.
        probe.write_text(f'#include <math.h>\nvoid probe(void) {{ __asm__("{instructions.newest_instruction}"); }}\n')
        run("-shared", probe, "-o", out, "-lm")
        run("-shared", *sorted(_FOLDER.glob("*.c")), "-o", out, "-lm")
        return out.read_bytes()
