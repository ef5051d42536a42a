import grpc
import pytest

from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub
from tests.support.certificates import Certificates


def test_mutual_tls_and_a_key(start_server, tmp_path, caplog):
    ours = Certificates(tmp_path)
    server = start_server(index=None, api_keys="a,b", http_port=0, **ours.settings(mutual=True))
    with grpc.secure_channel(server.address, ours.channel_credentials(ours)) as channel:
        stub = SearchServiceStub(channel)
        assert stub.GetInfo(pb.GetInfoRequest(), metadata=[("authorization", "bearer b")]).version
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            stub.Rerank(pb.RerankRequest(query="a"))
    assert not caplog.records
