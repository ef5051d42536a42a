import pytest
from opentelemetry.sdk.trace import TracerProvider

PARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def test_the_current_span_is_the_parent_unless_one_is_given(client, service):
    with TracerProvider().get_tracer("test").start_as_current_span("caller") as span:
        client.search("q")
        ids = span.get_span_context()
        assert service.headers["traceparent"].startswith(f"00-{ids.trace_id:032x}-{ids.span_id:016x}-")
        client.rerank("q", [], traceparent=PARENT)
        assert service.headers["traceparent"] == PARENT


@pytest.mark.parametrize("traceparent", [None, "", "junk", f"{PARENT}\n", "é"])
def test_no_trace_or_a_malformed_one_sends_no_header(client, service, traceparent):
    client.search("q", traceparent=traceparent)
    assert service.requests and "traceparent" not in service.headers
