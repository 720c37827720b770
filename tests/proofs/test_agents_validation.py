"""Real agents against a scripted model that makes sloppy calls, with validation on.

Each agent meets the same calls twice. With no proxy, we learn which of them it runs. Through the
proxy, none of those may cost a second generation, and the plainly wrong ones must not reach it.
"""

import json
import sys
from pathlib import Path

import pytest

from clients import AGENTS
from dialects import Answer, document, events
from provider import Provider, Reply
from proxy import BINARY, steadfast

COMPLAINT = "rejected by an automatic check"
# Sloppy calls that the agent runs, then calls that it refuses. Each would make a file.
SLOPPY = {
    "opencode": (
        [("Bash", {}), ("bash", {"why": 1})],
        [("bash", {"timeout": "9000"}), ("shell", {})],
    ),
    "codex": (
        [("exec_command", {"why": 1}), ("exec_command", {"workdir": None})],
        [("exec_command", {"yield_time_ms": "9000"}), ("shell", {})],
    ),
    "claude": (
        [
            ("Bash", {"timeout": "9000", "run_in_background": "false"}),
            ("Bash", {"timeout_ms": 9000}),
        ],
        [("Bash", {"timeout": "soon"}), ("Bash", {"description": 7})],
    ),
}


class Model:
    """Makes each call in turn, and notes those that the proxy complains of."""

    def __init__(self, dialect, calls):
        self.dialect, self.calls, self.made, self.rejected = dialect, calls, 0, []

    def __call__(self, body):
        answer = Answer("end", "Done.")
        if body.get("tools"):
            if COMPLAINT in json.dumps(body):
                self.rejected.append(self.made - 1)
            if self.made < len(self.calls):
                answer = Answer(f"a{self.made}", "Next.", *self.calls[self.made])
            self.made += 1
        return Reply(events(self.dialect, answer))


def workplace(parent):
    folder = parent / "work"
    folder.mkdir(parents=True)
    return folder


@pytest.mark.parametrize("name", SLOPPY)
def test_only_calls_that_the_agent_refuses_are_asked_for_again(name, tmp_path):
    client, (runs, refuses) = AGENTS[name], SLOPPY[name]
    calls = [
        (tool, {client.argument: f"touch ran{number}", **more})
        for number, (tool, more) in enumerate(runs + refuses)
    ]

    def ran(folder):
        return sorted(int(path.name.removeprefix("ran")) for path in folder.glob("ran*"))

    direct, proxied = workplace(tmp_path / "direct"), workplace(tmp_path / "proxied")
    with Provider(Model(client.dialect, calls)) as provider:
        assert client.run(provider.url, direct)
    model = Model(client.dialect, calls)
    with (
        Provider(model) as provider,
        steadfast(provider.url, "validation.tool_arguments = true") as proxy,
    ):
        assert client.run(proxy.url, proxied)
    assert ran(direct) == ran(proxied) == list(range(len(runs)))
    assert model.rejected == list(range(len(runs), len(calls)))


def test_an_agent_repairs_a_method_with_the_command(tmp_path):
    method = "    def size(self):\n        return {}\n"
    good = f"import os\n\nclass A:\n{method.format(1)}\nclass B(A):\n{method.format(2)}"
    reply = f"```python\n{method.format(2)}```\nCheck it:\n```python\nassert B().size() == 2\n```"
    folder, client = workplace(tmp_path), AGENTS["claude"]
    (folder / "sizes.py").write_text(good.replace("return 2", "return two"))
    answer = Reply([document("chat", Answer("fix", reply))], content_type="application/json")
    with Provider(lambda _: answer) as repairer:
        check = f"{sys.executable} -B -c 'import sizes; sizes.B().size()'"
        command = f'{Path(BINARY).resolve()} repair sizes.py --write --check "{check}"'
        command += f" --model m --upstream {repairer.url}"
        with Provider(
            Model(client.dialect, [(client.tool, {client.argument: command})])
        ) as provider:
            assert client.run(provider.url, folder)
    assert ((folder / "sizes.py").read_text(), len(repairer.requests)) == (good, 1)
