"""The systems that rerankd runs on."""

import sys

from rerankd.common.errors import RerankdError


def check_platform() -> None:
    if sys.platform == "win32":
        raise RerankdError(
            "rerankd does not run on Windows itself; install it under WSL 2 (`wsl --install`), or use its Docker image"
        )
