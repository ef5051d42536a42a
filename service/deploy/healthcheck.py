"""The image's health check: exits with 0 while the server in this container is SERVING."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def status(connection: HTTPConnection) -> int:
    connection.request("GET", "/health")
    return connection.getresponse().status


def main() -> None:
    port = int(os.environ["RERANKD_HTTP_PORT"])
    try:
        found = status(HTTPConnection("127.0.0.1", port))
    except (ConnectionResetError, HTTPException):
        # A config file may have turned TLS on. The certificate need not name loopback, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        found = status(HTTPSConnection("127.0.0.1", port, context=context))
    if found != 200:
        sys.exit(f"/health answered {found}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"/health did not answer: {error}")
