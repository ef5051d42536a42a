"""Neither back end has TLS or users as it is run here, so a proxy asks for them."""

from contextlib import closing

import pytest

from rerankd.common.errors import UnavailableError
from tests.index.remote.corpus import animals
from tests.index.remote.proxies import MilvusProxy, OpenSearchProxy
from tests.support.certificates import Certificates


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path / "ours")


def test_opensearch_gets_the_certificate_and_password(lexical, build, opened, certificates, tmp_path):
    with closing(OpenSearchProxy(lexical["opensearch_urls"][0], certificates, "me:pä:ss")) as proxy:
        secure = lexical | {
            "opensearch_urls": [proxy.url],
            "opensearch_username": "me",
            "opensearch_password": "pä:ss",
            "opensearch_ca_file": certificates.ca,
            "opensearch_cert_file": certificates.client_cert,
            "opensearch_key_file": certificates.client_key,
        }
        build(animals(), secure)
        assert opened(secure).arms["lexical"].search("otter", 5, ()).doc_ids == ["v1-otter"]
        with pytest.raises(UnavailableError, match="refused the credentials"):
            opened(secure | {"opensearch_password": "wrong"})
        with pytest.raises(UnavailableError, match="TLS failed"):
            opened(secure | {"opensearch_ca_file": Certificates(tmp_path / "theirs").ca})


@pytest.mark.parametrize("mutual", [False, True])
def test_milvus_gets_the_certificate_and_token(both, build, opened, certificates, tmp_path, mutual):
    with closing(MilvusProxy(both["milvus_url"], certificates, "me:secret", mutual)) as proxy:
        secure = both | {"milvus_url": proxy.url, "milvus_token": "me:secret", "milvus_ca_file": certificates.ca}
        if mutual:
            secure |= {"milvus_cert_file": certificates.client_cert, "milvus_key_file": certificates.client_key}
        build(animals(), secure)
        assert opened(secure).arms["dense"].search("otter", 1, ()).doc_ids == ["v1-otter"]
        with pytest.raises(UnavailableError, match="refused the credentials"):
            opened(secure | {"milvus_token": "me:wrong"})
        for wrong in ({"milvus_token": "me:wrong"}, {"milvus_ca_file": Certificates(tmp_path / "theirs").ca}):
            with pytest.raises(UnavailableError, match="Milvus failed to connect"):
                build(animals(), secure | wrong)
