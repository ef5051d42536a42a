"""Check that rerankd and its extras install from wheels alone on each platform. No wheel is downloaded.

It uses uv, because `pip download --platform` reads markers such as `sys_platform` for the machine that it runs on.
"""

import os
import subprocess
import sys
import tomllib
from itertools import product
from pathlib import Path

PROJECT = Path(__file__).parents[2] / "pyproject.toml"
# The image is on Debian 12, which has glibc 2.36.
PLATFORMS = ("x86_64-manylinux_2_36", "aarch64-manylinux_2_36", "aarch64-apple-darwin")
OLDEST_MACOS = "14.0"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def why_unresolved(platform: str, python: str, extras: list[str]) -> str:
    command = [sys.executable, "-m", "uv", "pip", "compile", str(PROJECT), "--quiet", "--only-binary", ":all:"]
    command += ["--python-platform", platform, "--python-version", python, *(f"--extra={name}" for name in extras)]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    return (done.stderr or f"uv ended with status {done.returncode}") if done.returncode else ""


def main() -> None:
    declared = tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"]
    # The tests' pytrec_eval has no wheel for ARM Linux.
    extras = [name for name in declared if name != "dev"]
    failed = False
    for platform, python in product(PLATFORMS, PYTHONS):
        cause = why_unresolved(platform, python, extras)
        print(f"{platform}, Python {python}: {cause or 'resolves'}", flush=True)
        failed = failed or bool(cause)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
