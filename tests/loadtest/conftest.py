import pytest

from tests.loadtest.samples import standing


@pytest.fixture
def stand():
    with standing() as stand:
        yield stand
