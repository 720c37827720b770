"""The official MCP SDKs on both sides, in both revisions. The server journals every tool run."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

import pytest

from provider import Tap, spawn, wait_until
from proxy import PEERS_DIR, metric, steadfast

LANGUAGES = ["python", "node"]
SESSIONS, STATELESS = "2025-11-25", "2026-07-28"
# Quick waits, with attempts enough for a server that is slow to start.
SETTINGS = """
backoff = { initial = "20ms", max = "100ms" }
breaker.cooldown = "50ms"
mcp.peer = { url = "%s/mcp", send_within = "2m", retry.max_attempts = 100 }
"""


@contextmanager
def program(language, name, *args, **pipes):
    here = Path(__file__).parent
    command = [sys.executable, here / f"{name}.py"]
    if language == "node":
        # Evaluated rather than run as a file, so that imports resolve from the working directory.
        command = ["node", "--input-type=module", "--eval", (here / f"node/{name}.mjs").read_text()]
    with subprocess.Popen([*command, *map(str, args)], cwd=PEERS_DIR / "node", **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Server(ExitStack):
    """Closing it kills the process. It can then start again on the same port."""

    def __init__(self, language, folder):
        super().__init__()
        self.language, self.journal = language, folder / "journal"
        self.journal.touch()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self):
        process = self.enter_context(program(self.language, "mcp_server", self.port, self.journal))

        def listens():
            assert process.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        wait_until(listens)

    def runs(self, tag):
        return self.journal.read_text().split().count(tag)

    @contextmanager
    def holding(self, *tags):
        """Keeps the calls with these tags from finishing."""
        for tag in tags:
            self.journal.with_name(tag).touch()
        yield
        for tag in tags:
            self.journal.with_name(tag).unlink()


class Client:
    def __init__(self, process, revision):
        self._input, self.revision, self.events = process.stdin, revision, {}
        spawn(self._read, process.stdout)
        assert self.wait("ready")["revision"] == revision

    def _read(self, output):
        for event in map(json.loads, output):
            self.events[event.pop("tag")] = event

    def begin(self, tool, tag, **arguments):
        print(json.dumps({"tool": tool, "tag": tag, **arguments}), file=self._input, flush=True)

    def wait(self, tag):
        wait_until(lambda: tag in self.events)
        return self.events.pop(tag)

    def call(self, tool, tag, **arguments):
        self.begin(tool, tag, **arguments)
        return self.wait(tag)


@contextmanager
def connect(language, revision, server_url):
    with steadfast(server_url, SETTINGS % server_url) as proxy:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with program(language, "mcp_client", f"{proxy.url}/mcp/peer", revision, **pipes) as process:
            yield Client(process, revision), proxy


@pytest.fixture(params=LANGUAGES, ids="{}-server".format)
def server(request, tmp_path):
    with Server(request.param, tmp_path) as server:
        server.start()
        yield server


each_client = pytest.mark.parametrize(
    "language,revision", list(product(LANGUAGES, [SESSIONS, STATELESS]))
)


def expect_unknown(event):
    assert event["data"]["outcome"] == "unknown" and "is unknown" in event["error"], event


def expect_server_to_reach(client):
    assert client.call("greet", "greeting") == {"text": "hello Ada"}
    if client.revision == STATELESS:
        client.begin("listen", "listen")
    client.events.pop("heard", None)
    # An announcement made before the client listens is lost, with or without a proxy.
    wait_until(lambda: client.call("announce", "announce")["text"] and "heard" in client.events)


@each_client
def test_a_server_killed_in_mid_call(server, language, revision):
    with connect(language, revision, f"http://127.0.0.1:{server.port}") as (client, proxy):
        expect_server_to_reach(client)
        with server.holding("cut-read", "cut-write"):
            for tool in ["read", "write"]:
                client.begin(tool, f"cut-{tool}")
                client.wait(f"cut-{tool} began")
            server.close()
        wait_until(lambda: metric(proxy, "steadfast_upstream_errors_total", reason="connect"))
        late = {"late-read": "read", "late-write": "write", "later-write": "write"}
        for tag, tool in late.items():
            client.begin(tool, tag)
        server.start()

        expect_unknown(client.wait("cut-write"))
        for tag in ["cut-read", *late]:
            event = client.wait(tag)
            if revision == SESSIONS and late.get(tag) == "write":
                assert event["data"]["reason"] == "state_lost" and server.runs(tag) == 0, event
                event = client.call("write", tag)
            assert event == {"text": tag}
        expect_server_to_reach(client)
        assert [server.runs(tag) for tag in ["cut-read", "cut-write", *late]] == [2, 1, 1, 1, 1]


@each_client
def test_a_link_cut_in_mid_call(server, language, revision):
    with Tap(server.port) as link, connect(language, revision, link.url) as (client, proxy):
        with server.holding("read", "write"):
            for tool in ["read", "write"]:
                client.begin(tool, tool)
                client.wait(f"{tool} began")
            link.stop()
        if revision == SESSIONS:
            wait_until(lambda: server.runs("read-done") and server.runs("write-done"))
        link.start()
        assert client.wait("read") == {"text": "read"}
        if revision == STATELESS:
            expect_unknown(client.wait("write"))
            assert (server.runs("read"), server.runs("write")) == (2, 1)
            return
        assert client.wait("write") == {"text": "write"}
        assert client.call("write", "polled", close=True) == {"text": "polled"}
        assert [server.runs(tag) for tag in ["read", "write", "polled"]] == [1, 1, 1]
        assert metric(proxy, "steadfast_stream_recoveries_total", how="continue") >= 3


@each_client
@pytest.mark.parametrize("server", ["node"], indirect=True)
def test_a_call_that_its_client_gave_up_on_does_not_run_later(server, language, revision):
    with connect(language, revision, f"http://127.0.0.1:{server.port}") as (client, proxy):
        server.close()
        assert "timed out" in client.call("write", "abandoned", timeout=1)["error"].lower()
        ended = "cancelled" if revision == STATELESS else "failed"
        wait_until(lambda: metric(proxy, "steadfast_requests_total", outcome=ended))
        client.begin("write", "repeated")
        server.start()
        event = client.wait("repeated")
        if revision == SESSIONS:
            assert event["data"]["reason"] == "state_lost", event
            event = client.call("write", "repeated")
        assert event == {"text": "repeated"}
        assert (server.runs("abandoned"), server.runs("repeated")) == (0, 1)
