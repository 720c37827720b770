"""The official MCP conformance suite: all that passes directly must pass through the proxy.

Run as `test_mcp_conformance.py ARM URL`, it is the client that the suite's own servers test.
"""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from proxy import BINARY, PEERS_DIR, service, steadfast

NODE = PEERS_DIR / "node24/bin/node"
FOLDER = PEERS_DIR / "conformance"
SUITE = [NODE, FOLDER / "node_modules/.bin/conformance"]
# The others are about OAuth, and `run` leaves such servers alone.
CLIENT_SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]


@pytest.fixture(autouse=True)
def scripts_beside_their_packages():
    for script in Path(__file__).with_name("conformance").glob("*.mjs"):
        shutil.copy(script, FOLDER)


@contextmanager
def proxied(url):
    with steadfast("http://127.0.0.1:1", f'mcp.proof.url = "{url}"') as proxy:
        yield f"{proxy.url}/mcp/proof"


@contextmanager
def server(*command):
    def start(port):
        return [NODE, FOLDER / "server.mjs", str(port), *command]

    with service(start, "/ready") as running:
        yield f"{running.url}/mcp"


def statuses(folder, *runs):
    """The status of each check, by its id."""
    for arguments in runs:
        subprocess.run([*SUITE, *arguments, "--output-dir", folder], capture_output=True)
    checks = [it for path in folder.rglob("checks.json") for it in json.loads(path.read_text())]
    return {check["id"]: check["status"] for check in checks if check["status"] != "INFO"}


def as_server(folder, url):
    return statuses(folder, ["server", "--url", url, "--suite", "all"])


def compare(direct, through):
    passed = [name for name, status in direct.items() if status == "SUCCESS"]
    lost = {name: through.get(name) for name in passed if through.get(name) != "SUCCESS"}
    print(f"{len(passed)} of {len(direct)} checks pass directly; lost through the proxy: {lost}")
    assert len(passed) > 0.9 * len(direct) and not lost, direct


def test_a_server_over_http(tmp_path):
    with server() as url, proxied(url) as through:
        compare(as_server(tmp_path / "direct", url), as_server(tmp_path / "proxy", through))


def test_a_server_over_stdio(tmp_path):
    command = [NODE, FOLDER / "server.mjs", "stdio"]
    with server(*command) as url:
        direct = as_server(tmp_path / "direct", url)
    with server(BINARY, "mcp", "--", *command) as url:
        compare(direct, as_server(tmp_path / "proxy", url))


def test_a_client(tmp_path):
    def arm(name):
        client = ["client", "--command", f"{sys.executable} {__file__} {name}", "--scenario"]
        return statuses(tmp_path / name, *([*client, it] for it in CLIENT_SCENARIOS))

    compare(arm("direct"), arm("proxy"))


if __name__ == "__main__":
    arm, url = sys.argv[1:]
    with proxied(url) as through:
        subprocess.check_call([NODE, FOLDER / "client.mjs", through if arm == "proxy" else url])
