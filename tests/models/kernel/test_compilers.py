"""This architecture's builds under the address and undefined-behaviour sanitizers, and from clang."""

from functools import cache

import pytest

from rerankd.models.native import library
from tests.models.kernel.cases import LENGTHS, every_head_size, inputs
from tests.models.kernel.driver import SANITIZED, Program, only_from_make, relative_error, run_here
from tests.models.kernel.texts import check_texts

pytestmark = only_from_make

COMMANDS = {
    "clang": ("clang", "-Wall", "-Werror", "-Wno-ignored-optimization-argument"),
    "sanitized": ("cc", *SANITIZED),
    # Optimising this takes clang far longer than running it.
    "clang-undefined": ("clang", "-O0", "-fsanitize=undefined", "-fno-sanitize-recover=all"),
}
CASES = [(name, tool) for name in library.BUILDS for tool in ("clang", "sanitized")]
# clang finds more undefined behaviour than GCC does, but is slower, so it gets one build.
CASES += [(name, "clang-undefined") for name in library.BUILDS if name in ("avx2", "dotprod")]


@pytest.fixture(scope="module")
def small_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RERANKD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return every_head_size(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return cache(lambda name, tool: Program.compile(tmp_path_factory.mktemp(name), name, COMMANDS[tool]))


@pytest.fixture
def program(compiled, name, tool):
    if not library.build(name).supported():
        pytest.skip(f"this CPU cannot run the {name} build")
    return compiled(name, tool)


@pytest.mark.parametrize(("name", "tool"), CASES)
def test_every_head_size_agrees_with_the_usual_build_up_to_the_longest_input(program, small_models, name):
    given = inputs(lengths=[*LENGTHS, 511, 512, 513, 2100])
    for packed in small_models.values():
        assert relative_error(program.run(packed, given), run_here(packed, given, name)) < 0.02


@pytest.mark.parametrize(("name", "tool"), CASES)
def test_runs_of_pairs_score_as_the_library_s_tokens_do(program):
    check_texts(program)
