"""The connection to Milvus, and its errors in this project's terms."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from pymilvus import MilvusClient, MilvusException

from rerankd.config import Config
from rerankd.errors import UnavailableError

for _logger in ("pymilvus", "pymilvus.milvus_client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)  # it prints a traceback for each call that fails

CONNECT_S = 2.0
# Left alone, gRPC waits up to two minutes before it tries a server again.
_CHANNEL = {"grpc.initial_reconnect_backoff_ms": 250, "grpc.max_reconnect_backoff_ms": 1000}


def connect(config: Config) -> Any:
    if config.milvus_cert_file:
        files = {
            "ca_pem_path": config.milvus_ca_file,
            "client_pem_path": config.milvus_cert_file,
            "client_key_path": config.milvus_key_file,
        }
    else:
        files = {"server_pem_path": config.milvus_ca_file}
    with translated("connect; check milvus_url, milvus_token and milvus_ca_file"):
        return MilvusClient(
            f"{config.milvus_url}/",  # pymilvus takes an address that ends in .db for a file
            token=config.milvus_token.get_secret_value() if config.milvus_token else "",
            timeout=CONNECT_S,
            dedicated=True,
            grpc_options=_CHANNEL,
            **{name: str(path) for name, path in files.items() if path},
        )


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except MilvusException as error:
        raise UnavailableError(f"Milvus failed to {doing}: {error.message[:500]}") from error
    except grpc.RpcError as error:
        raise UnavailableError(f"Milvus failed to {doing}: {error.code().name}") from error
