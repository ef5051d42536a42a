"""Generate the Python stubs in rerankd_client.v1 from the contract, or check that they are current."""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PROTO_ROOT = Path(__file__).resolve().parent
STUBS = PROTO_ROOT.parent / "clients" / "python" / "rerankd_client" / "v1"
OUTPUTS = ["python", "grpc_python", "mypy", "mypy_grpc"]


def relocate(source: str) -> str:
    """Point the Python imports at the client package. The names on the wire stay rerankd.v1."""
    source = source.replace("from rerankd.v1 import", "from rerankd_client.v1 import")
    return source.replace("rerankd.v1.search_pb2", "rerankd_client.v1.search_pb2")


def generate() -> dict[str, str]:
    """Return each stub's text by its file name."""
    # protoc looks for the mypy plugins on PATH, and the environment may not have been activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{output}_out={'quiet:' if 'mypy' in output else ''}{scratch}" for output in OUTPUTS]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, "rerankd/v1/search.proto"]
        subprocess.run(protoc, check=True, cwd=PROTO_ROOT, env={**os.environ, "PATH": path})
        return {file.name: relocate(file.read_text("utf-8")) for file in Path(scratch, "rerankd", "v1").iterdir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a stub is out of date")
    check = parser.parse_args().check
    present = {file.name: file.read_text("utf-8") for file in STUBS.glob("*_pb2*")}
    stale = {name: text for name, text in generate().items() if present.get(name) != text}
    if check and stale:
        sys.exit(f"Out of date: {', '.join(sorted(stale))}. Run `make stubs`.")
    for name, text in stale.items():
        (STUBS / name).write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    main()
