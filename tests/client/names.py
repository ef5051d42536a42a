"""A DNS server on loopback, which stands for a cluster's answer about a headless service."""

import socket
import socketserver
import struct
import threading
from contextlib import contextmanager

_A = 1


@contextmanager
def dns_name(addresses):
    """Yields a gRPC target, less its port, that resolves to whatever the list holds at the time."""

    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            end = query.index(b"\0", 12) + 5
            found = list(addresses) if query[end - 4 : end - 2] == struct.pack("!H", _A) else []
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            records = [struct.pack("!3HIH", 0xC00C, _A, 1, 0, 4) + socket.inet_aton(address) for address in found]
            sender.sendto(header + query[12:end] + b"".join(records), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"dns://127.0.0.1:{server.server_address[1]}/rerankd.test"
        finally:
            server.shutdown()
