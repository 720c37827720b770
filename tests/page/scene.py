"""A proxy with three scripted providers, and agents that give its page something to show."""

import json
import sqlite3
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from provider import Provider, Reply, error_reply, spawn, wait_until
from proxy import BINARY, ROOT, get, service

SECRET = "xyzzy"
SETTINGS = """
prices.kimi-k3 = {{ input = 3, cache_read = 0.3, output = 15 }}
prices.qwen3-coder = {{ input = 0.3, output = 1 }}
routes.main.url = "{main}"
backoff = {{ initial = "150ms", max = "400ms" }}
routes.kimi.url = "{kimi}/v1"
routes.kimi.fallback = ["openrouter"]
routes.kimi.workflow.max_iterations = 50
routes.openrouter.url = "{openrouter}/v1"
routes.main.breaker = {{ failures = 3, cooldown = "5m" }}
"""


class Model(Provider):
    """Fails as `faults` say, then answers, with a prompt cache of four bytes a token."""

    def __init__(self):
        super().__init__(self.answer)
        self.faults, self.cache, self.release = [], [], threading.Event()
        self.delay, self.reports_usage = 0.05, True

    def answer(self, body):
        match fault := self.faults.pop(0) if self.faults else 200:
            case "reset":
                return None
            case "stall":
                self.release.wait()
            case int() if fault != 200:
                time.sleep(0.1)
                return error_reply(fault)
        prompt = json.dumps([body["model"], body["tools"], body["messages"]])
        blocks = [hash(prompt[:end]) for end in range(1024, len(prompt), 1024)]
        cached = {"cached_tokens": 256 * sum(block in self.cache for block in blocks)}
        self.cache += blocks
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 180}
        call = {"id": "next", "function": {"name": "read", "arguments": "{}"}}
        message = {"content": SECRET, "tool_calls": [call]}
        choice = {"message": message, "finish_reason": "tool_calls"}
        answer = {"choices": [choice], "usage": {**usage, "prompt_tokens_details": cached}}
        if not self.reports_usage:
            del answer["usage"]
        time.sleep(self.delay)
        return Reply([json.dumps(answer).encode()], content_type="application/json")


class Agent:
    def __init__(self, proxy, name, route="kimi", model="kimi-k3", client="opencode/1.19.5"):
        self.port, self.route, self.model = proxy.port, route, model
        self.headers = {"user-agent": client, "authorization": SECRET}
        self.headers["x-steadfast-session"] = name.encode()
        self.tools = [{"function": {"name": name}} for name in ("read", "edit", SECRET)]
        rules = {"role": "system", "content": f"{SECRET} rules. " * 1500}
        self.messages = [rules, {"role": "user", "content": f"{SECRET} {name}"}]
        self.statuses = []
        self.timeout = None

    def step(self, path=None, words=None):
        """Reads a file, a new one unless it is named, and asks the model."""
        number = str(len(self.messages))
        path = path or f"{SECRET}/{number}"
        call = {"id": number, "function": {"name": "read", "arguments": json.dumps({"path": path})}}
        self.messages += [
            {"role": "assistant", "content": words, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": number, "content": path * 400},
        ]
        body = json.dumps({"model": self.model, "tools": self.tools, "messages": self.messages})
        connection = HTTPConnection("127.0.0.1", self.port, self.timeout)
        try:
            connection.request("POST", f"/{self.route}/v1/chat/completions", body, self.headers)
            self.statuses.append(connection.getresponse().status)
        except OSError:
            self.statuses.append(None)
        connection.close()

    def steps(self, count, path=None):
        for _ in range(count):
            self.step(path)
        return self


class Scene(ExitStack):
    def __init__(self, settings=""):
        super().__init__()
        self.main, self.kimi, self.openrouter = (self.enter_context(Model()) for _ in range(3))
        self.callback(self.kimi.release.set)
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        urls = {name: getattr(self, name).url for name in ("main", "kimi", "openrouter")}
        config = self.home / "steadfast.toml"
        config.write_text(settings + SETTINGS.format(**urls))
        serve = ["/usr/bin/env", f"XDG_STATE_HOME={self.home}", BINARY, "--config", config]
        self.proxy = self.enter_context(
            service(lambda port: [*serve, "--listen", f"127.0.0.1:{port}"], "/healthz")
        )
        self.url = self.proxy.url

    def past(self, *days):
        """Writes a record of the days before today, latest first: dollars, or None if unknown."""
        (self.home / "steadfast").mkdir()
        with closing(sqlite3.connect(self.home / "steadfast/usage.db")) as record, record:
            record.executescript((ROOT / "src/usage/schema.sql").read_text())
            for ago, dollars in enumerate(days, 1):
                size = round(100 * (3 if dollars is None else dollars))
                basis = "unlisted" if dollars is None else "listed"
                key = [int(time.time()) - ago * 86400, "kimi", "k2", "", basis, "kimi", None]
                counts = [size, 0, size // 40, size * 9000, size * 7000, 0, size * 150, 0, 0, 0, 0]
                if size:
                    marks = ",".join("?" * 19)
                    record.execute(f"INSERT INTO usage VALUES ({marks})", [*key, *counts, dollars])

    def agent(self, name, **options):
        return Agent(self.proxy, name, **options)

    def status(self):
        return json.loads(get(f"{self.url}/steadfast/status"))

    def hang(self, agent):
        """Leaves one of the agent's calls running."""
        self.kimi.faults = ["stall"]
        spawn(agent.step)
        wait_until(lambda: not self.kimi.faults)

    def busy_day(self):
        """Hidden failures, a failover, cache misses, a loop, a running call and an outage."""
        self.past(1.9, 2.6, 0.8, 0, 0, 3.4, 2.2, 1.3, 2.9, 1.1, 0, 0.4, 1.7)
        worker = self.agent("fix-login").steps(6)
        # A second failure in a row would move the conversation to the fallback.
        self.kimi.faults = [500, 200, "reset"]
        worker.steps(3)
        rules = worker.messages[0]["content"]
        worker.messages[0]["content"] = rules[:2100] + "It is noon." + rules[2100:]
        worker.steps(5)
        looper = self.agent("migrate-db", client="aider/0.86.2").steps(4)
        looper.tools.reverse()
        self.kimi.faults = [503] * 2
        looper.steps(4, "same")
        worker.step(words="Checkpoint: my key findings. Implementation plan: I will modify it.")
        self.kimi.faults = [429]
        worker.step()
        self.hang(worker)
        options = {"route": "main", "model": "qwen3-coder", "client": "OpenAI/Python"}
        waiter = self.agent("nightly-evals", **options).steps(3)
        self.main.faults = [503] * 100
        spawn(waiter.step)
        wait_until(lambda: any(route["parked"] for route in self.status()["routes"]))
