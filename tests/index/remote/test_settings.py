import pytest

from rerankd.common.errors import InputError
from rerankd.config.loading import load_config

NODE = {"opensearch_urls": ["http://127.0.0.1:9200"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"opensearch_urls": []}, "opensearch_urls is empty"),
        ({"opensearch_urls": ["127.0.0.1:9200"]}, "must be like https://HOST:PORT"),
        ({"opensearch_urls": ["https://me:31337@127.0.0.1"]}, "with no credentials"),
        ({"opensearch_username": "me"}, "opensearch_username needs opensearch_urls"),
        ({**NODE, "opensearch_username": "me"}, "must be set together"),
        ({**NODE, "opensearch_username": "me", "opensearch_password": 31337}, "must be a string"),
        ({**NODE, "opensearch_ca_file": "rerankd.toml"}, "no effect unless opensearch_urls begins with https"),
        ({"opensearch_urls": ["https://127.0.0.1"], "opensearch_ca_file": "absent.pem"}, "absent.pem is not a file"),
        ({**NODE, "milvus_url": "./milvus.db"}, "milvus_url must be like"),
        ({"milvus_url": "http://127.0.0.1:19530"}, "needs opensearch_urls or index"),
        ({**NODE, "index_alias": "help-*"}, "index_alias"),
        ({**NODE, "arm_depth": 10_001}, "at most 10000"),
        ({**NODE, "opensearch_existing_index": "a"}, "needs opensearch_text_fields"),
        ({**NODE, "opensearch_existing_index": "a", "opensearch_text_fields": ["b"], "index": "c"}, "searched alone"),
        ({**NODE, "opensearch_title_field": "a"}, "no effect without opensearch_existing_index"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_password(config_file, settings, message):
    with pytest.raises(InputError, match=message) as caught:
        load_config(config_file(settings))
    assert "31337" not in str(caught.value)


def test_a_variable_lists_nodes_with_commas(monkeypatch):
    monkeypatch.setenv("RERANKD_OPENSEARCH_URLS", "http://127.0.0.1:9200, http://[::1]:9201/search")
    assert load_config().opensearch_urls == ("http://127.0.0.1:9200", "http://[::1]:9201/search")
