"""A scripted chat completions server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()


def pair_in(body):
    [line] = [line for line in body["messages"][0]["content"].split("\n") if line.startswith("{")]
    return json.loads(line)


class ChatServer(ThreadingHTTPServer):
    """`script` is given each request's body. It returns an answer, a (status, text, headers) or HANG_UP."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.bodies, self.requests = script, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def pairs(self):
        return [pair_in(body) for body in self.bodies]

    def handle_error(self, *_):
        pass  # a client that has given up closes its connections

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.requests.append((self.path, self.headers["Authorization"]))
        reply = self.server.script(body)
        if reply is HANG_UP:
            return
        if not isinstance(reply, tuple):
            reply = 200, json.dumps({"choices": [{"message": {"role": "assistant", "content": reply}}]}), {}
        status, text, headers = reply
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
