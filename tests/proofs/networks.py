"""Network set-ups for the side-by-side proof: a forward proxy, a private CA and slow DNS."""

import json
import socket
import ssl
import struct
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from clients import Environment
from provider import Server, copy_stream, spawn

# Only the set-up's forward proxy or nameserver knows this name.
HOST = "llm.test"
SETUPS = ["proxy variable", "proxy in a file", "socks://", "private CA", "slow DNS"]
# The clients that read variables from a file of their own.
FILES = {"claude": ".claude/settings.json", "codex": ".codex/.env"}


@dataclass
class Network:
    url: str
    environment: Environment = field(default_factory=Environment)
    # When the client, or the proxy, first asked a nameserver for HOST.
    first_query_at: float | None = None
    # Whether a request reached the forward proxy outside a tunnel.
    has_leaked: bool = False


class ForwardProxy(Server):
    """Takes HTTP's CONNECT and SOCKS5, and leads only to the provider."""

    def __init__(self, network, provider):
        self._network, self._provider = network, provider
        super().__init__(provider.host)

    def _serve(self, connection):
        greeting = connection.recv(65536)
        if greeting.startswith(b"\x05"):
            connection.sendall(b"\x05\x00")
            request, accepted = connection.recv(512), b"\x05\x00\x00\x01" + bytes(6)
        else:
            request, accepted = greeting.split(b"\r\n")[0], b"HTTP/1.1 200 OK\r\n\r\n"
            self._network.has_leaked |= request.startswith(b"POST")
        if HOST.encode() in request:
            with socket.create_connection((self._provider.host, self._provider.port)) as onward:
                connection.sendall(accepted)
                spawn(copy_stream, onward, connection, bytearray())
                copy_stream(connection, onward, bytearray())


def _answer_queries(server, network, address):
    """Gives HOST one IPv4 address, and any other question an empty answer."""
    with suppress(OSError):
        while True:
            query, client = server.recvfrom(512)
            question = query[12 : query.index(0, 12) + 5]
            is_for_host = question.startswith(b"\x03llm\x04test\x00")
            if is_for_host:
                network.first_query_at = network.first_query_at or time.monotonic()
            if address:
                count = int(is_for_host and question.endswith(b"\x00\x01\x00\x01"))
                record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
                header = query[:2] + struct.pack("!5H", 0x8180, 1, count, 0, 0)
                server.sendto(header + question + record * count, client)


def _start_nameservers(stack, network, provider, directory):
    """The first one never answers. Only the client's mount namespace has this resolv.conf."""
    nameservers = {"127.0.0.2": None, "127.0.0.3": provider.host}
    for host, address in nameservers.items():
        server = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        server.bind((host, 53))
        spawn(_answer_queries, server, network, address)
    path = directory / "resolv.conf"
    path.write_text("".join(f"nameserver {host}\n" for host in nameservers))
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    network.environment.prefix = ["unshare", "--mount", "sh", "-c", script, path]


def _enable_tls(provider, directory):
    """Gives the provider a certificate from a new CA, and returns the path of that CA's."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, pem = datetime.now(UTC), serialization.Encoding.PEM

    def issue_certificate(name, subject_key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("Company", name))
        validity = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, subject_key.public_key(), x509.random_serial_number(), *validity
        )
        builder = builder.add_extension(extension, critical=False)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

    ca_path, server_path = directory / "ca.pem", directory / "server.pem"
    ca_path.write_bytes(issue_certificate("Company", ca_key, x509.BasicConstraints(True, None)))
    names = [x509.DNSName(HOST), x509.IPAddress(ip_address(provider.host))]
    server_path.write_bytes(
        issue_certificate(HOST, key, x509.SubjectAlternativeName(names))
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    provider.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    provider.tls.load_cert_chain(server_path)
    return str(ca_path)


def _get_ca_variable(client_name):
    """The one that the client's own documentation names."""
    variables = {"codex": "CODEX_CA_CERTIFICATE", "python": "SSL_CERT_FILE"}
    return variables.get(client_name.split("-")[0], "NODE_EXTRA_CA_CERTS")


@contextmanager
def set_up_network(setup, client_name, link, provider, directory):
    """The provider speaks TLS in each set-up, and only "private CA" has a direct way to it."""
    ca_path = _enable_tls(provider, directory)
    network = Network(f"https://{HOST}:{provider.port}")
    variables = network.environment.variables
    variables[_get_ca_variable(client_name)] = ca_path
    with ExitStack() as stack:
        if setup == "private CA":
            network.url = f"https://{provider.host}:{provider.port}"
        elif setup == "slow DNS":
            link.near.do(lambda: _start_nameservers(stack, network, provider, directory)).result()
        else:
            url = stack.enter_context(
                link.far.do(lambda: ForwardProxy(network, provider)).result()
            ).url
            settings = {"HTTPS_PROXY": url, "HTTP_PROXY": url}
            if setup == "socks://":
                variables["ALL_PROXY"] = url.replace("http:", "socks:")
            elif setup == "proxy variable":
                variables |= settings
            elif client_name == "claude":
                text = json.dumps({"env": settings | {"NO_PROXY": ".corp", "no_proxy": ".corp"}})
                network.environment.home_files[FILES[client_name]] = text
            else:
                text = "".join(f"{name}={value}\n" for name, value in settings.items())
                network.environment.home_files[FILES[client_name]] = text
        yield network
