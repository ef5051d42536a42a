import logging
import os
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from grpc_health.v1 import health_pb2

from rerankd.common.errors import InputError, UnauthenticatedError
from rerankd.config.loading import check_security_variables, load_config
from rerankd.config.settings import Config
from rerankd.pipeline.runtime import Runtime
from rerankd.server.exposure import check_exposure
from rerankd.server.grpc.backlog import Wait
from rerankd.server.keys import Keys
from rerankd.server.reloading import ConfigFile
from rerankd.server.tls import load_tls
from rerankd_client import RerankdError
from rerankd_client.v1 import search_pb2 as pb
from rerankd_client.v1.search_pb2_grpc import SearchServiceStub
from tests.support import web
from tests.support.certificates import Certificates
from tests.support.servers import LONG_BUDGET_MS, ThreadServer
from tests.support.waiting import PATIENCE_S, wait_until
from tests.support.web import body_for, call

KEY, OTHER_KEY = "k3y-of-the-shop", "k3y-of-the-blog"
QUERY = pb.RerankRequest(query="refund", options={"retrieve_k": 2}).SerializeToString()
# Each protected gRPC method, and a request that it answers.
METHODS = {
    "/rerankd.v1.SearchService/Search": pb.SearchRequest(query="refund", options={"retrieve_k": 2}).SerializeToString(),
    "/rerankd.v1.SearchService/Rerank": QUERY,
    "/rerankd.v1.SearchService/Suggest": pb.SuggestRequest(query="refund").SerializeToString(),
    "/rerankd.v1.SearchService/GetInfo": b"",
    "/rerankd.v1.SearchService/Feedback": pb.FeedbackRequest(request_id="r").SerializeToString(),
    "/rerankd.v1.SearchService/Upsert": b"",
    "/rerankd.v1.SearchService/Delete": b"",
    "/rerankd.v1.SearchService/GetSchema": b"",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": b"\x3a\x00",
    "/rerankd.internal.Backlog/Probe": b"",
}
BODIES = {
    "/v1/feedback": {"request_id": "r"},
    "/v1/search": {"query": "refund", "options": {"retrieve_k": 2}},
    "/v1/rank": {"query": "refund"},
    "/v1/suggest": {"query": "refund"},
    "/v1/upsert": {"documents": []},
    "/v1/delete": {"ids": []},
    "/invocations": {"query": "refund", "texts": ["otters"]},
    "/info": None,
}
ROUTES = (*web.ROUTES, *BODIES)
# A plain key is let in, and may only read.
WRITES = ("upsert", "delete", "getschema")
HEALTH = "/grpc.health.v1.Health/Check"
WRONG = [None, "", "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", f"Bearer {KEY.upper()}"]
RIGHT = [f"Bearer {KEY}", f"bearer {OTHER_KEY}", f"BEARER  {KEY}"]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def locked(ours, cheap_model, strong_model, sample_index, tmp_path_factory):
    """Mutual TLS, and a key from each source."""
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(OTHER_KEY)
    settings = {"api_keys": KEY, "api_keys_file": keys, "budget_ms": LONG_BUDGET_MS, **ours.settings(mutual=True)}
    settings["request_log"] = keys.parent / "log"
    open_runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=sample_index)
    with closing(ThreadServer(Config(port=0, http_port=0, workers=2, **settings), open_runtime)) as server:
        yield server.wait()


def by_grpc(server, credentials, method, authorization=None):
    metadata = [] if authorization is None else [("authorization", authorization)]
    with grpc.secure_channel(server.address, credentials) as channel:
        replies = channel.unary_stream(method)(METHODS.get(method, b""), timeout=PATIENCE_S, metadata=metadata)
        try:
            return list(replies) and replies.code()
        except grpc.RpcError as error:
            assert "k3y" not in error.details().lower()
            return error.code()


def by_http(server, tls, route, authorization=None):
    headers = {} if authorization is None else {"Authorization": authorization}
    body = BODIES[route] if route in BODIES else body_for(route, "refund", ["otters"])
    reply = call(server, route, body, headers, tls)
    assert b"k3y" not in reply.data.lower()
    return reply


def test_these_tests_know_every_route(locked):
    service = pb.DESCRIPTOR.services_by_name["SearchService"]
    assert {f"/{service.full_name}/{method.name}" for method in service.methods} <= set(METHODS)
    paths = {route.resource.canonical for route in locked.server._web._runner.app.router.routes()}
    assert paths == {*ROUTES, "/health", "/ping", "/metrics", "/openapi.json"}


@pytest.mark.parametrize("method", METHODS)
def test_each_grpc_method_needs_a_key(locked, ours, method):
    send = partial(by_grpc, locked, ours.channel_credentials(ours), method)
    assert {send(wrong) for wrong in WRONG} == {grpc.StatusCode.UNAUTHENTICATED}
    code = grpc.StatusCode.PERMISSION_DENIED if method.lower().endswith(WRITES) else grpc.StatusCode.OK
    assert {send(right) for right in RIGHT} == {code}


@pytest.mark.parametrize("route", ROUTES)
def test_each_http_route_needs_a_key(locked, ours, route):
    send = partial(by_http, locked, ours.ssl_context(ours), route)
    replies = [send(wrong) for wrong in (*WRONG, "Bearer \xe9\xff")]
    assert {(reply.status, reply.headers["WWW-Authenticate"]) for reply in replies} == {(401, "Bearer")}
    assert {send(right).status for right in RIGHT} == {403 if route.endswith(WRITES) else 200}


@pytest.mark.parametrize("method", METHODS)
def test_each_grpc_method_needs_a_client_certificate(locked, ours, theirs, method):
    for client in (None, theirs):
        assert by_grpc(locked, ours.channel_credentials(client), method, RIGHT[0]) == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("route", ROUTES)
def test_each_http_route_needs_a_client_certificate(locked, ours, theirs, route):
    reply = by_http(locked, ours.ssl_context(), route, RIGHT[0])
    assert (reply.status, reply.message) == (401, "this server needs a client certificate")
    with pytest.raises(OSError):
        by_http(locked, ours.ssl_context(theirs), route, RIGHT[0])


def test_health_and_metrics_need_no_key_and_over_https_no_certificate(locked, ours):
    with grpc.secure_channel(locked.address, ours.channel_credentials(ours)) as channel:
        status = health_pb2.HealthCheckResponse.FromString(channel.unary_unary(HEALTH)(b"")).status
    assert status == health_pb2.HealthCheckResponse.SERVING
    assert call(locked, "/health", tls=ours.ssl_context()).json == {"status": "SERVING"}

    def refusals():
        page = call(locked, "/metrics", tls=ours.ssl_context()).data.decode()
        return float(page.partition('total{code="UNAUTHENTICATED",method="rerank"}')[2].split()[0])

    before = refusals()
    by_grpc(locked, ours.channel_credentials(ours), "/rerankd.v1.SearchService/Rerank")
    by_http(locked, ours.ssl_context(ours), "/rerank")
    assert refusals() == before + 2


def test_tls_alone_serves_anyone_but_nothing_in_plain_text(start_server, ours):
    server = start_server(index=None, http_port=0, **ours.settings())
    assert by_grpc(server, ours.channel_credentials(), "/rerankd.v1.SearchService/Rerank") == grpc.StatusCode.OK
    assert by_http(server, ours.ssl_context(), "/rerank").status == 200
    assert server.stub.GetInfo.future(pb.GetInfoRequest()).code() == grpc.StatusCode.UNAVAILABLE
    with pytest.raises(OSError):
        call(server, "/health")


@pytest.mark.parametrize("mutual", [None, False, True], ids=["keys", "tls", "mutual"])
def test_the_backlog_probe_comes_through(start_server, ours, monkeypatch, mutual):
    server = start_server(index=None, api_keys=KEY, **({} if mutual is None else ours.settings(mutual)))
    ends, probe_ended = [], Wait.probe_ended
    monkeypatch.setattr(Wait, "probe_ended", lambda *args, **how: ends.append(how) or probe_ended(*args, **how))
    with grpc.secure_channel(server.address, ours.channel_credentials(ours)) as secure:
        rerank = SearchServiceStub(server.channel if mutual is None else secure).Rerank

        def burst():
            request, metadata = pb.RerankRequest(query="otter"), [("authorization", RIGHT[0])]
            for one in [rerank.future(request, metadata=metadata) for _ in range(20)]:
                one.result()
            return ends

        assert wait_until(burst)[0] == {}


def test_the_probe_s_socket_is_private_and_is_removed(start_server, ours, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(temporary := tmp_path_factory.mktemp("t")))
    server = start_server(index=None, **ours.settings(mutual=True))
    [folder] = temporary.iterdir()
    assert folder.stat().st_mode & 0o077 == 0 and (folder / "probe").is_socket()
    server.close()
    assert os.listdir(temporary) == []


def test_no_key_reaches_the_log_or_a_record(start_server, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    server = start_server(index=None, http_port=0, api_keys=KEY, request_log=tmp_path)
    # The last two are no valid header, which the HTTP library would log in full.
    for authorization in (RIGHT[0], f"Bearer {OTHER_KEY}", f"Bearer {KEY}\x01", f"Bearer {KEY * 1000}"):
        call(server, "/rerank", body_for("/rerank", "refund", ["otters"]), {"Authorization": authorization})
    for key in (KEY, OTHER_KEY):
        server.channel.unary_unary("/rerankd.v1.SearchService/Rerank").future(
            QUERY, metadata=[("authorization", f"Bearer {key}")]
        ).code()
    server.close()
    records = "".join(file.read_text() for file in tmp_path.iterdir())
    assert caplog.text.count("rerank ended") == 4 and records.count("\n") == 2
    assert "k3y" not in caplog.text + records


def test_keys_as_people_write_them(tmp_path, monkeypatch):
    (tmp_path / "keys").write_bytes("\ufeff# the shop\r\n one \r\n\r\ntwo,2\r\n".encode())
    (tmp_path / "rerankd.toml").write_text('api_keys_file = "keys"')
    monkeypatch.setenv("RERANKD_API_KEYS", f"{KEY}, 12345,\n")
    config = load_config(tmp_path / "rerankd.toml")
    keys = Keys(config)
    for key in ("one", "two,2", KEY, "12345"):
        keys.check(f"Bearer {key}")
    for key in ("", "# the shop", "two"):
        with pytest.raises(UnauthenticatedError):
            keys.check(f"Bearer {key}")
    assert KEY not in f"{config} {config!r} {config.model_dump()} {config.model_dump_json()}"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (f'api_keys = ["{KEY}", 7]', "api_keys must be a list of strings"),
        (f'api_keys = {{ shop = "{KEY}" }}', "api_keys must be a list of strings"),
        (f'api_keys = ["a", "{KEY} x"]', "api_keys, item 2: a key must be printable ASCII"),
        (f'api_key = "{KEY}"', "did you mean api_keys"),
        (f"api_keys = {KEY}", "is not TOML"),
        (f'api_keys = "{KEY}"\nlexical_weight = 0\ndense_weight = 0', "leaves no arm"),
        (f'api_keys_file = "{KEY}"', "cannot read api_keys_file: No such file"),
        ('api_keys_file = "rerankd.toml"', "line 1: a key must be printable ASCII"),
        ('api_keys_file = "empty"', "holds no key"),
        ('api_keys = " , "', "api_keys holds no key"),
        ("api_keys = []", "api_keys holds no key"),
        ('api_keys_file = ""', "api_keys_file is empty"),
        ('tls_client_ca_file = ""', "tls_client_ca_file is empty"),
        ('allowed_hosts = ["https://shop.example"]', "allowed_hosts: .*no scheme, port or wildcard"),
        ('tls_cert_file = "a"', "must be set together"),
        ('tls_client_ca_file = "a"', "tls_client_ca_file needs tls_cert_file"),
    ],
)
def test_a_bad_setting_is_named_without_its_key(tmp_path, toml, message):
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "rerankd.toml").write_text(toml)
    with pytest.raises(InputError, match=message) as caught:
        Keys(load_config(tmp_path / "rerankd.toml"))
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_bad_tls_file_is_named(ours, theirs, tmp_path):
    key = serialization.load_pem_private_key(ours.server_key.read_bytes(), None)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "locked").write_bytes(key.private_bytes(*formats, serialization.BestAvailableEncryption(b"word")))
    for setting, path, message in [
        ("tls_cert_file", tmp_path / "none", "cannot read tls_cert_file .*none: No such file"),
        ("tls_cert_file", ours.server_key, "tls_cert_file .* must hold a certificate"),
        ("tls_key_file", tmp_path / "none", "cannot read tls_key_file: No such file"),
        ("tls_key_file", theirs.server_key, "tls_key_file must hold the private key of .*mismatch"),
        ("tls_key_file", tmp_path / "locked", "tls_key_file is encrypted"),
        ("tls_client_ca_file", ours.client_key, "tls_client_ca_file .* must hold a certificate"),
    ]:
        with pytest.raises(InputError, match=message):
            load_tls(Config(**{**ours.settings(), setting: path}))


TLS = {"tls_cert_file": "a", "tls_key_file": "b"}


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"host": "0.0.0.0"}, "neither TLS nor API keys"),
        ({"host": "::"}, "neither TLS nor API keys"),
        ({"host": "0.0.0.0", **TLS}, "no API keys or client certificates"),
        ({"host": "0.0.0.0", "api_keys": KEY}, "API keys cross the network as plain text"),
        ({"host": "0.0.0.0", "api_keys": KEY, **TLS}, None),
        ({"host": "0.0.0.0", "tls_client_ca_file": "c", **TLS}, None),
        *(({"host": host}, None) for host in ("127.0.0.1", "localhost", "::1")),
    ],
)
def test_a_server_beyond_loopback_says_what_it_lacks(caplog, settings, warning):
    check_exposure(Config(**settings))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": "0.0.0.0", **TLS}])
def test_writes_beyond_loopback_need_a_key_or_a_client_certificate(settings):
    with pytest.raises(InputError, match="could change or delete the documents of a writable server; set api_keys"):
        check_exposure(Config(writable=True, **settings))
    check_exposure(Config(writable=True, api_keys=KEY, **settings))
    check_exposure(Config(writable=True, tls_client_ca_file="c", **settings | TLS))


def test_an_exposed_server_is_refused_before_it_listens(start_server, monkeypatch):
    monkeypatch.setattr("rerankd.server.exposure.is_loopback", lambda _: False)
    server = start_server(writable=True, wait=False)
    with pytest.raises(InputError, match="writable server"):
        server.wait()
    assert not server.server.address


def test_a_reload_cannot_let_in_writes_that_the_start_did_not(tmp_path, cheap_model, strong_model, sample_index_path):
    own = "port = 0\nreload_interval_s = 0.05\n"
    added = f'[collections]\nshop = {{ index = "{sample_index_path}", config = "shop.toml", writable = true }}\n'
    (tmp_path / "shop.toml").write_text("writable = true")
    (file := tmp_path / "rerankd.toml").write_text(own)
    open_runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=None)
    with closing(ThreadServer(load_config(file), open_runtime, ConfigFile(file, {}))) as server:
        server.wait()
        file.write_text(own + added)
        wait_until(lambda: "shop" in server.runtime.pipelines)
        with pytest.raises(RerankdError, match="takes no writes"):
            server.client.delete(["absent"], collection="shop")


def test_a_reload_cannot_turn_writable_on(tmp_path, cheap_model, strong_model, caplog):
    (file := tmp_path / "rerankd.toml").write_text(own := "port = 0\nreload_interval_s = 0.05\n")
    open_runtime = partial(Runtime, cheap=cheap_model, strong=strong_model, index=None)
    with closing(ThreadServer(load_config(file), open_runtime, ConfigFile(file, {}))) as server:
        server.wait()
        file.write_text(own + 'writable = true\n[collections]\nshop = "shop"\n')
        wait_until(lambda: "changes writable, which takes a restart" in caplog.text)
        assert not server.runtime.writes and not (tmp_path / "shop").exists()


GUARDS = ["api_keys_file", "tls_cert_file", "tls_key_file", "tls_client_ca_file"]


@pytest.mark.parametrize("key", ["api_keys", *GUARDS])
def test_an_empty_variable_is_refused(monkeypatch, key):
    monkeypatch.setenv(name := f"RERANKD_{key.upper()}", "")
    with pytest.raises(InputError, match=f"^{name} is empty"):
        check_security_variables(load_config())


@pytest.mark.parametrize("key", GUARDS)
def test_an_empty_flag_is_refused(key):
    with pytest.raises(InputError, match=f"^--{key.replace('_', '-')} is empty"):
        load_config(**{key: Path("")})


@pytest.mark.parametrize(
    ("typed", "meant"), [("API_KEY_FILE", "API_KEYS_FILE"), ("APIKEYS", "API_KEYS"), ("TLS_CERT", "TLS_CERT_FILE")]
)
def test_a_misspelt_variable_does_not_leave_a_server_open(monkeypatch, typed, meant):
    monkeypatch.setenv(f"RERANKD_{typed}", KEY)
    with pytest.raises(InputError, match=f"^RERANKD_{typed} is not a setting; did you mean RERANKD_{meant}.$"):
        check_security_variables(load_config())
    check_security_variables(load_config(api_keys=KEY, **TLS))
