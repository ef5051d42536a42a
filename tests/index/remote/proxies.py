"""Servers on loopback in front of the real back ends, which add the TLS, credentials and faults that those lack."""

import base64
import http.client
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from tests.support.faults import Gate


class _Server(ThreadingHTTPServer):
    # Past the default of 5, the kernel drops a burst's connections, and each waits a second to try again.
    request_queue_size = 128


class OpenSearchProxy:
    """Each of `bulk_statuses` is given to the first item of one bulk call, which is then not passed on.

    A call whose body holds `hold` waits at `gate`.
    """

    def __init__(self, target, certificates=None, credentials=None):
        self.bulk_statuses, self.bulk_sizes, self.hold, self.gate = [], [], None, Gate()
        self._target, self._credentials = target.removeprefix("http://"), credentials
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, reply = answer(self.command, self.path, body, self.headers.get("Authorization"))
                with suppress(OSError):  # the caller may have given up
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

            do_GET = do_POST = do_PUT = do_DELETE = relay

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
            context.load_cert_chain(certificates.server_cert, certificates.server_key)
            context.verify_mode = ssl.CERT_REQUIRED
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.gate.open()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, method, path, body, authorization):
        if self._credentials and authorization != f"Basic {_encoded(self._credentials)}":
            return 401, b"{}"
        if self.hold and self.hold in body:
            self.gate.hold()
        if "/_bulk" in path:
            lines = body.splitlines(keepends=True)
            self.bulk_sizes.append(len(lines) // 2)
            if self.bulk_statuses:
                reply = json.loads(self._pass_on(method, path, b"".join(lines[2:]))[1])
                reply["items"].insert(0, {"index": {"status": self.bulk_statuses.pop(0), "error": "scripted"}})
                return 200, json.dumps(reply).encode()
        return self._pass_on(method, path, body)

    def _pass_on(self, method, path, body):
        with closing(http.client.HTTPConnection(self._target)) as connection:
            connection.request(method, path, body or None, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return reply.status, reply.read()


class MilvusProxy(grpc.GenericRpcHandler):
    """It takes only TLS, and only calls with the token."""

    def __init__(self, target, certificates, token, mutual):
        self._channel, self._token = grpc.insecure_channel(target.removeprefix("http://")), token
        self._server = grpc.server(ThreadPoolExecutor(2), [self])
        pair = certificates.server_key.read_bytes(), certificates.server_cert.read_bytes()
        credentials = grpc.ssl_server_credentials([pair], certificates.ca.read_bytes(), mutual)
        self.url = f"https://127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        self._server.start()

    def service(self, details):
        def relay(request, context):
            if dict(details.invocation_metadata).get("authorization") != _encoded(self._token):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
            try:
                return self._channel.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(relay)

    def close(self):
        self._server.stop(None).wait()
        self._channel.close()


def _encoded(secret):
    return base64.b64encode(secret.encode()).decode()
