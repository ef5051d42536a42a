"""A throwaway certificate authority, with a server's and a client's certificate, as PEM files."""

import ssl

import grpc
import trustme


class Certificates:
    """`ca`, `server_cert`, `server_key`, `client_cert` and `client_key` are paths. The server's is for loopback.

    A second instance, in another folder, is an authority that the first does not trust.
    """

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)

        def write(name, blob):
            blob.write_to_path(folder / name)
            return folder / name

        authority = trustme.CA()
        server, client = authority.issue_cert("localhost", "127.0.0.1", "::1"), authority.issue_cert("client.test")
        self.ca = write("ca.pem", authority.cert_pem)
        self.server_cert = write("server.pem", server.cert_chain_pems[0])
        self.server_key = write("server.key", server.private_key_pem)
        self.client_cert = write("client.pem", client.cert_chain_pems[0])
        self.client_key = write("client.key", client.private_key_pem)

    def settings(self, mutual=False):
        """For `start_server`."""
        settings = {"tls_cert_file": self.server_cert, "tls_key_file": self.server_key}
        return {**settings, "tls_client_ca_file": self.ca} if mutual else settings

    def channel_credentials(self, client=None):
        """Trusts this authority, and presents the client certificate of `client`, which is a `Certificates`."""
        identity = (client.client_key.read_bytes(), client.client_cert.read_bytes()) if client else ()
        return grpc.ssl_channel_credentials(self.ca.read_bytes(), *identity)

    def ssl_context(self, client=None):
        """The same, for HTTPS."""
        context = ssl.create_default_context(cafile=self.ca)
        if client:
            context.load_cert_chain(client.client_cert, client.client_key)
        return context
