from pathlib import Path

import pytest

from rerankd_client.v1 import search_pb2 as pb

PAGE = (Path(__file__).parents[3] / "docs/reference/api.md").read_text()


@pytest.mark.parametrize(
    "message",
    [
        pb.Options,
        pb.Boost,
        pb.Document,
        pb.Hit,
        pb.Report,
        pb.Margins,
        pb.MemoryInfo,
        pb.SearchRequest,
        pb.RerankRequest,
        pb.SuggestRequest,
        pb.SuggestResponse,
        pb.Event,
    ],
)
def test_the_page_names_every_field(message):
    assert [field.name for field in message.DESCRIPTOR.fields if f"`{field.name}`" not in PAGE] == []


@pytest.mark.parametrize("enum", [pb.Mode, pb.Arm, pb.Stage, pb.Degradation])
def test_the_page_names_every_value(enum):
    assert [name for name, number in enum.items() if number and f"`{name}`" not in PAGE] == []
