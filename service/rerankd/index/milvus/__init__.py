"""The dense arm on Milvus."""

import os
from importlib.util import find_spec

from rerankd.common.errors import NotConfiguredError

if not find_spec("pymilvus"):
    raise NotConfiguredError("milvus_url is set, and its client is missing; install rerankd's milvus extra")

# On import, pymilvus would otherwise copy any .env file that it finds into this process's environment.
os.environ.setdefault("PYTHON_DOTENV_DISABLED", "1")
