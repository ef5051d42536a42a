"""TLS and keys against a real server, from the clients and from the commands."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from rerankd import sample
from rerankd.cli.main import app
from rerankd.common.errors import RerankdError as CommandError
from rerankd_client import RerankdError, Tls
from tests.client.scripted import KEY


def test_tls_without_a_client_certificate(connect, start_server, certificates):
    server = start_server(**certificates.settings())
    assert connect(server.address, tls=Tls(ca_file=certificates.ca)).search("refund", mode="first-stage").hits


def test_mutual_tls_and_a_key_and_each_way_to_get_them_wrong(connect, secured, certificates, strangers):
    tls = Tls(ca_file=certificates.ca, cert_file=certificates.client_cert, key_file=str(certificates.client_key))
    client = connect(secured.address, tls=replace(tls, server_name="localhost"), api_key=f"{KEY}\n")
    assert client.search("refund", mode="first-stage").hits and client.rerank("q", ["a"]).hits and client.info().index
    for wrong, key, code in [
        (tls, None, "UNAUTHENTICATED"),
        (tls, "other", "UNAUTHENTICATED"),
        (None, KEY, "UNAVAILABLE"),
        (Tls(ca_file=certificates.ca), KEY, "UNAVAILABLE"),
        (replace(tls, ca_file=None), KEY, "UNAVAILABLE"),
        (replace(tls, ca_file=strangers.ca), KEY, "UNAVAILABLE"),
        (replace(tls, server_name="other.test"), KEY, "UNAVAILABLE"),
        (replace(tls, cert_file=strangers.client_cert, key_file=strangers.client_key), KEY, "UNAVAILABLE"),
    ]:
        with pytest.raises(RerankdError, match=f"^{code}"):
            connect(secured.address, tls=wrong, api_key=key, retry_s=0).info()


def test_bad_files_and_keys_are_named_at_once_and_no_secret_is(connect, certificates):
    cert, key = certificates.client_cert, certificates.client_key
    for arguments, message in [
        ({"tls": Tls(ca_file="absent.pem")}, "cannot read the TLS CA file absent.pem"),
        ({"tls": Tls(ca_file=key)}, "must hold a certificate"),
        ({"tls": Tls(cert_file=cert)}, "needs both"),
        ({"tls": Tls(cert_file=key, key_file=cert)}, "certificate file .* must hold a certificate"),
        ({"tls": Tls(cert_file=cert, key_file=certificates.server_key)}, "must hold the private key of"),
        ({"tls": Tls(cert_file=cert, key_file="secret")}, "cannot read the TLS key file"),
        ({"api_key": "secret\nsecret"}, "printable ASCII"),
        ({"api_key": ""}, "not empty"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            connect("127.0.0.1:1", **arguments)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("command", ["search", "loadtest"])
def test_the_commands(command, secured, certificates, strangers, tmp_path):
    own = {
        "search": ["refund"],
        "loadtest": ["--queries", sample.FOLDER / "queries.jsonl", "--rate", 50, "--duration-s", 0.1],
    }[command]
    mutual = ["--tls-cert-file", certificates.client_cert, "--tls-key-file", certificates.client_key]
    tls = ["--tls-ca-file", certificates.ca, *mutual]
    keys = tmp_path / "keys"
    keys.write_text(f"# ours\r\n\r\n{KEY}\r\n", "utf-8-sig")

    def run(*flags, key=None):
        arguments = map(str, [command, *own, "--target", secured.address, "--mode", "first-stage", "--json", *flags])
        result = CliRunner().invoke(app, list(arguments), env={"RERANKD_API_KEY": key})
        assert KEY not in result.output
        if result.exit_code:
            return str(result.exception) if isinstance(result.exception, CommandError) else result.stderr
        found = json.loads(result.stdout)
        return len(found["hits"]) if command == "search" else found["summary"]["answered"]

    assert run(*tls, key=KEY) == run(*tls, "--api-key-file", keys, key="other") == {"search": 10}.get(command, 5)
    assert "--api-key-file or RERANKD_API_KEY" in run(*tls)
    assert f"TLS with {secured.address} failed" in run("--tls-ca-file", strangers.ca, *mutual, key=KEY)
    assert "cannot read the TLS CA file" in run("--tls-ca-file", tmp_path / "absent")
    assert KEY not in (message := run(*tls, "--api-key-file", KEY)) and "cannot read --api-key-file" in message
    keys.write_text("# none yet\n")
    assert "holds no key" in run(*tls, "--api-key-file", keys)
