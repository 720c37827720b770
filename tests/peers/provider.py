"""A scripted provider on loopback, and a tap that shows what passes over a connection."""

import json
import socket
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

PATIENCE = 120


def wait_until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.02)
    return value


def spawn(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


@dataclass
class Reply:
    """`chunks` may be lazy. After them the body ends cleanly, or the connection is reset."""

    chunks: Iterable[bytes]
    reset: bool = False
    status: int = 200
    content_type: str = "text/event-stream"
    server: str | None = None


def error_reply(status):
    error = {"type": "api_error", "message": "scripted failure", "code": status}
    body = json.dumps({"error": error}).encode()
    return Reply([body], status=status, content_type="application/json")


class Server:
    def __init__(self, host="127.0.0.1"):
        self.host, self.port = host, 0
        self._connections = set()
        self.start()
        self.url = f"http://{host}:{self.port}"

    def start(self):
        self._listener = socket.create_server((self.host, self.port), backlog=128)
        self.port = self._listener.getsockname()[1]
        spawn(self._accept, self._listener)

    def stop(self):
        """Refuses new connections and drops open ones, until the next `start`."""
        for open_socket in [self._listener, *self._connections]:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                spawn(self._run, listener.accept()[0])

    def _run(self, connection):
        self._connections.add(connection)
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)
        self._connections.discard(connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Provider(Server):
    """Answers each POST with `script(body)`: a Reply, or None to reset before any header."""

    def __init__(self, script=None, host="127.0.0.1"):
        self.script = script
        self.requests = []
        # An `ssl.SSLContext` for the connections to come.
        self.tls = None
        super().__init__(host)

    def _serve(self, connection):
        with (
            self.tls.wrap_socket(connection, server_side=True) if self.tls else connection as stream
        ):
            _Exchange(stream, ("127.0.0.1", 0), self)


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        reply = self.server.script(body)
        if reply:
            self.send_response_only(reply.status)
            self.send_header("content-type", reply.content_type)
            if reply.server:
                self.send_header("server", reply.server)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            for chunk in filter(None, reply.chunks):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if reply and not reply.reset:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True

    def log_message(self, *_):
        pass


class Tap(Server):
    """Relays to a loopback port, and keeps the bytes that went each way."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self.sent, self.received = bytearray(), bytearray()
        super().__init__()

    def _serve(self, connection):
        with socket.create_connection(self._target) as onward:
            spawn(copy_stream, onward, connection, self.received)
            copy_stream(connection, onward, self.sent)


def copy_stream(source, sink, record):
    with suppress(OSError):
        while data := source.recv(65536):
            record += data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
