from contextlib import closing

import pytest

from tests.release import surface


@pytest.fixture(scope="session")
def stored_server(tmp_path_factory, cheap_model, strong_model):
    """`rerankd serve` on the index and the config of version 1, once the default models are exported."""
    with closing(surface.serve(tmp_path_factory.mktemp("stored"))) as server:
        yield server.wait()
