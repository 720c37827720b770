"""Real agents, with no set-up, through an outage of one MCP server and a crash of another."""

import json
import sys
import threading

import pytest

import paying_server
from desk import NAMES, Desk, Model
from provider import Provider, Reply

OUTAGE_SECONDS = 3
# The server on the web is down for the first of these, and the local one dies in the second.
# The first payment after the restart is refused, so the model repeats it.
STEPS = [("web", "pay"), ("local", "look"), ("local", "pay"), ("local", "pay")]


def run(name, folder, flags):
    """Whether the model saw each step's result, and the tools that ran."""

    def over_http(message):
        response = paying_server.respond("web", folder, message)
        body = [json.dumps(response).encode()] if response else []
        return Reply(body, status=200 if response else 202, content_type="application/json")

    def play(_):
        step = len(model.turns) - 1
        if step == 0:
            web.stop()
            threading.Timer(OUTAGE_SECONDS, web.start).start()
        return ["Next.", *desk.mcp_tool(*STEPS[step])] if step < len(STEPS) else ["Done."]

    with Provider(over_http) as web, Model(name, play) as model:
        local = [sys.executable, paying_server.__file__, str(folder)]
        desk = Desk(name, folder, model.url, {"web": f"{web.url}/mcp", "local": local})
        (folder / "crash").touch()
        output = desk.say("Pay both.", run=flags)
    assert len(model.turns) == len(STEPS) + 1, output
    seen = [f"{server} did {tool}" in model.turns[-1] for server, tool in STEPS]
    return seen, (folder / "journal").read_text().splitlines()


@pytest.mark.parametrize("name", NAMES)
def test_the_model_sees_no_failure_and_nothing_is_paid_twice(name, tmp_path):
    direct, _ = run(name, tmp_path / "direct", None)
    through, journal = run(name, tmp_path / "proxy", [])
    print(f"{name}: results that reached the model: {direct} directly, {through} through the proxy")
    assert all(through) and journal == ["web pay", "local look", "local look", "local pay"]
