"""A throwaway certificate authority."""

import ssl

import trustme

LOOPBACK_NAMES = ("hooks.test", "*.hooks.test", "127.0.0.1")


class Authority:
    def __init__(self) -> None:
        self.ca = trustme.CA()
        self.pem = self.ca.cert_pem.bytes().decode()

    def server_context(self, *names: str, clients: "Authority | None" = None, expired: bool = False) -> ssl.SSLContext:
        """For a receiver. With `clients`, it demands a client certificate from that authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        not_after = trustme.DEFAULT_NOT_BEFORE.replace(year=2001) if expired else None
        self.ca.issue_cert(*(names or LOOPBACK_NAMES), not_after=not_after).configure_cert(context)
        if clients:
            clients.ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def client_identity(self, name: str = "client.test") -> dict[str, str]:
        """`client_cert` and `client_key`, as an endpoint's `tls` option takes them."""
        leaf = self.ca.issue_cert(name, common_name=name)
        return {
            "client_cert": leaf.cert_chain_pems[0].bytes().decode(),
            "client_key": leaf.private_key_pem.bytes().decode(),
        }
