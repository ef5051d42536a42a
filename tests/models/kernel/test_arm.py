"""The ARM builds against this machine's own. On Linux they run under qemu, which says nothing of their speed."""

import platform
import subprocess
from functools import cache

import numpy as np
import pytest

from rerankd.models import defaults
from rerankd.models.loading import load_embedder, load_reranker
from rerankd.models.native import compiler, library
from rerankd.models.tokens import Encoded
from tests.models.kernel.cases import every_head_size, inputs
from tests.models.kernel.driver import (
    SANITIZED,
    Program,
    UnsupportedError,
    only_from_make,
    packed_file,
    relative_error,
    run_here,
)
from tests.models.kernel.texts import check_texts
from tests.models.models import PAIRS, encode

pytestmark = only_from_make

ON_ARM = compiler.architecture() == "arm64"
EMULATED = platform.system() == "Linux"
GCC = ("cc",) if ON_ARM else ("aarch64-linux-gnu-gcc",)
CLANG = ("clang",) if ON_ARM else ("clang", "--target=aarch64-linux-gnu")
# For each ARM build, the oldest of qemu's CPUs that can run it, and the x86 build that quantises to as many levels.
CPUS = {"i8mm": "max", "dotprod": "neoverse-n1"}
TWINS = {"i8mm": "vnni", "dotprod": "avx2"}

each_build = pytest.mark.parametrize("name", CPUS)
each_compiler = pytest.mark.parametrize("command", [GCC, CLANG, (*GCC, *SANITIZED)], ids=["gcc", "clang", "sanitized"])


def qemu(cpu):
    libraries = () if ON_ARM else ("-L", "/usr/aarch64-linux-gnu")
    return ("qemu-aarch64", *libraries, "-cpu", cpu)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return cache(lambda name, command: Program.compile(tmp_path_factory.mktemp(name), name, command))


@pytest.fixture(scope="module")
def small_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RERANKD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return every_head_size(tmp_path_factory.mktemp("models"))


@pytest.fixture
def both(program, name):
    """The outputs of an ARM build and of an x86 one. On an ARM machine, the second is its own fastest build."""
    if not EMULATED and not library.build(name).supported():
        pytest.skip(f"this CPU lacks {name}, and only Linux can emulate it")
    twin = TWINS[name] if not ON_ARM and library.build(TWINS[name]).supported() else None

    def run(packed, given, command=GCC):
        ours = program(name, command).run(packed, given, qemu(CPUS[name]) if EMULATED else ())
        return ours, run_here(packed, given, twin)

    return run


@each_build
@pytest.mark.parametrize("model", [defaults.CHEAP_MODEL, defaults.STRONG_MODEL])
def test_the_default_rerankers_give_the_same_logits(both, model):
    given = encode(load_reranker(model, "native"), [*PAIRS[:4], (PAIRS[0][0], PAIRS[0][1] * 5)])
    ours, theirs = map(np.concatenate, both(packed_file(model), given))
    assert max(len(one.ids) for one in given) > 96 and np.ptp(theirs) > 10
    assert abs(ours - theirs).mean() < 0.15  # as in the parity check


@each_build
def test_the_default_embedder_gives_the_same_vector(both):
    model = defaults.PRESETS["english"].embedding_model
    ids = np.array(load_embedder(model, "native").tokenizer.encode(PAIRS[0][1]).ids, np.int32)
    assert relative_error(*both(packed_file(model), [Encoded(ids, np.zeros_like(ids), False)])) < 0.07


@each_build
@each_compiler
def test_every_head_size_agrees_on_each_side_of_a_tile(both, small_models, command):
    given = inputs(lengths=[*range(1, 14), 31, 32, 33, 97])
    for packed in small_models.values():
        assert relative_error(*both(packed, given, command)) < 0.05


@each_compiler
def test_runs_of_pairs_score_as_the_library_s_tokens_do(program, command):
    """The builds share this code, and every Mac has dotprod."""
    check_texts(program("dotprod", command), qemu(CPUS["dotprod"]) if EMULATED else ())


@pytest.mark.skipif(not EMULATED, reason="only Linux can emulate other CPUs")
@pytest.mark.parametrize(
    ("cpu", "expected"), [("cortex-a72", []), ("neoverse-n1", ["dotprod"]), ("max", ["i8mm", "dotprod"])]
)
def test_each_cpu_is_offered_the_builds_that_it_can_run_fastest_first(program, small_models, cpu, expected):
    def runs(name):
        try:
            program(name, GCC).run(small_models[32], inputs(lengths=[7]), qemu(cpu))
        except UnsupportedError:
            return False
        return True

    names = [one.name for one in compiler.INSTRUCTION_SETS if one.architecture == "arm64"]
    assert list(filter(runs, names)) == expected


@each_build
@pytest.mark.skipif(platform.system() == "Darwin", reason="the tests above have run it")
def test_the_sources_compile_for_macos_as_far_as_they_can_without_its_sdk(tmp_path, name):
    """Linux's C headers stand in for Apple's, and nothing is linked."""
    (tmp_path / "sys").mkdir()
    (tmp_path / "sys/sysctl.h").write_text(
        "#include <stddef.h>\nint sysctlbyname(const char *, void *, size_t *, void *, size_t);\n"
    )
    folders = ["/usr/include/aarch64-linux-gnu", "/usr/include"] if ON_ARM else ["/usr/aarch64-linux-gnu/include"]
    headers = [f"-isystem{folder}" for folder in (tmp_path, *folders)]
    [flags] = [(*compiler._FLAGS, *one.flags) for one in compiler.INSTRUCTION_SETS if one.name == name]
    command = ["clang", "--target=arm64-apple-macos14", "-U__nonnull", *headers, *flags, "-c"]
    subprocess.run([*command, *compiler._FOLDER.glob("*.c")], cwd=tmp_path, check=True)
    assert b"hw.optional.arm.FEAT_DotProd" in (tmp_path / "cpu.o").read_bytes()
