"""How a build is made, found and chosen."""

import ctypes
import shutil
import sys

import pytest

from rerankd.models.native import compiler, library
from rerankd.models.native.library import NoKernelError
from tests.support.servers import FASTEST_ENGINE

pytestmark = pytest.mark.skipif(FASTEST_ENGINE != "native", reason="the kernel needs x86-64 or ARM64, and a compiler")


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """Nothing is built or loaded. The sources are cut down to what loading touches, which compiles quickly."""
    sources = tmp_path / "sources"
    sources.mkdir()
    for path in [*compiler._FOLDER.glob("*.h"), compiler._FOLDER / "cpu.c"]:
        shutil.copy(path, sources)
    (sources / "kernel.c").write_text('#include "model.h"\nvoid run(void) {}\nvoid scratch_bytes(void) {}\n')
    monkeypatch.setattr(compiler, "_FOLDER", sources)
    monkeypatch.setattr(library, "_PREBUILT", tmp_path / "prebuilt")
    monkeypatch.setattr(library, "build", library.build.__wrapped__)
    monkeypatch.setattr(library, "fastest", library.fastest.__wrapped__)
    monkeypatch.setenv("RERANKD_CACHE_DIR", str(tmp_path / "cache"))
    return sources


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_a_compiler_that_rejects_one_set_builds_the_next_and_never_starts_on_the_sources(
    cold, tmp_path, monkeypatch, caplog
):
    first, second, *_ = library.BUILDS.values()
    if not library.build(second.name).supported():
        pytest.skip(f"this CPU cannot run the {second.name} build")
    shutil.rmtree(tmp_path / "cache")
    calls = tmp_path / "calls"
    rejects = f'case "$*" in *{first.flags[-1]}*) echo "$*" >>{calls}; echo "error: too new" >&2; exit 1;; esac'
    monkeypatch.setenv("CC", script(tmp_path / "old-cc", f'{rejects}\nexec cc "$@"'))
    assert library.fastest()._name.endswith(second.filename())
    assert f"for {first.name}: error: too new" in caplog.text and "kernel.c" not in calls.read_text()
    assert [path.name for path in library.prebuild()] == [one.filename() for one in library.BUILDS.values()][1:]


def test_a_compiler_that_rejects_everything_is_quoted(cold, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", script(tmp_path / "cc", "echo 'In a file:' >&2; echo 'error: no math.h' >&2; exit 1"))
    with pytest.raises(NoKernelError, match=r"could not compile the native engine for \w+: error: no math.h"):
        library.fastest()
    with pytest.raises(NoKernelError, match="could not compile any build"):
        library.prebuild()


def test_a_prebuilt_kernel_needs_no_compiler_or_cache_until_the_sources_change(cold, tmp_path, monkeypatch):
    paths = library.prebuild()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert len(paths) == len(library.BUILDS) and library.fastest()._name in map(str, paths)
    assert not (tmp_path / "cache").exists()
    (cold / "new.h").write_text("/* An upgrade. */")
    with pytest.raises(NoKernelError, match="no-such-compiler was not found"):
        library.fastest()


def test_a_field_that_only_c_has_is_an_error(cold):
    header = cold / "model.h"
    header.write_text(header.read_text().replace("} Model;", "double extra; } Model;"))
    size = ctypes.sizeof(library.ModelStruct)
    with pytest.raises(NoKernelError, match=f"Model takes {size + 8} bytes in C and {size} in Python"):
        library.build(next(iter(library.BUILDS)))


def test_another_architecture_is_named(cold, monkeypatch):
    monkeypatch.setattr(compiler.platform, "machine", lambda: "riscv64")
    with pytest.raises(NoKernelError, match=f"on x86-64 or ARM64, and this is {sys.platform} on riscv64"):
        library.fastest()


def test_a_mac_without_its_command_line_tools_is_told_how_to_get_them(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler.sys, "platform", "darwin")
    monkeypatch.setenv("CC", "/usr/bin/cc")
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path / "xcode-select", "exit 2")
    with pytest.raises(NoKernelError, match="run `xcode-select --install`"):
        compiler.find_compiler()
    script(tmp_path / "xcode-select", "exit 0")
    assert compiler.find_compiler() == ["/usr/bin/cc", "-arch", compiler.architecture()]
