"""A real agent set up in its own files, as its user would have it, and a scripted model."""

import json
from itertools import count

from clients import AGENTS, agent
from dialects import Answer, events
from provider import Provider, Reply
from proxy import BINARY, PEERS_DIR

NAMES = ["opencode", "codex", "claude"]


class Model(Provider):
    """`play(body)` gives the text, and perhaps a tool and its arguments, for each turn."""

    def __init__(self, name, play):
        self._dialect, self._play, self._numbers = AGENTS[name].dialect, play, count()
        self.turns = []
        super().__init__(self._reply)

    def _reply(self, body):
        text, *call = self._turn(body) if body.get("tools") else ["A title"]
        stream = events(self._dialect, Answer(f"a{next(self._numbers)}", text, *call))
        # Codex names a server's tool by its namespace, which is a field of its own.
        return Reply([event.replace(b"::", b'", "name": "') for event in map(_namespaced, stream)])

    def _turn(self, body):
        self.turns.append(json.dumps(body))
        return self._play(self.turns[-1])


def _namespaced(event):
    return event.replace(b'"name": "mcp__', b'"namespace": "mcp__') if b"::" in event else event


class Desk:
    """`servers` maps each MCP server's name to its URL, or to its command as a list."""

    def __init__(self, name, root, model_url, servers=()):
        self.name, self.folder, self._home = name, root / "work", root / "home"
        self.folder.mkdir(parents=True)
        self._variables = getattr(self, f"_set_up_{name}")(model_url, dict(servers))

    def _save(self, path, text):
        (self._home / path).parent.mkdir(parents=True, exist_ok=True)
        (self._home / path).write_text(text)

    def _set_up_opencode(self, url, servers):
        options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        mcp = {
            name: {"type": "remote", "url": it}
            if isinstance(it, str)
            else {"type": "local", "command": it}
            for name, it in servers.items()
        }
        config = {"model": "mock/m", "provider": {"mock": provider}, "mcp": mcp}
        self._save(".config/opencode/opencode.json", json.dumps(config))
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}

    def _set_up_codex(self, url, servers):
        lines = ['model = "m"', 'model_provider = "mock"', 'sandbox_mode = "workspace-write"']
        lines += [f'model_providers.mock = {{ name = "mock", base_url = "{url}/v1" }}']
        for name, it in servers.items():
            lines += [
                f"[mcp_servers.{name}]",
                "required = true",
                'default_tools_approval_mode = "approve"',
            ]
            lines += [f"{key} = {json.dumps(value)}" for key, value in _entry(it).items()]
        self._save(".codex/config.toml", "\n".join(lines))
        return {}

    def _set_up_claude(self, url, servers):
        entries = {name: _entry(it) for name, it in servers.items()}
        for entry in entries.values():
            entry |= {"type": "http" if "url" in entry else "stdio", "alwaysLoad": True}
        self._save(".claude.json", json.dumps({"mcpServers": entries}))
        allowed = ["Bash", *(f"mcp__{name}" for name in servers)]
        self._save(".claude/settings.json", json.dumps({"permissions": {"allow": allowed}}))
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
        return variables | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def shell(self, command):
        return AGENTS[self.name].tool, {AGENTS[self.name].argument: command}

    def mcp_tool(self, server, tool):
        form = {"opencode": "{}_{}", "codex": "mcp__{}::{}", "claude": "mcp__{}__{}"}[self.name]
        return form.format(server, tool), {}

    def say(self, prompt, *, goes_on=False, run=None):
        """The output for one message. With `run`, a list of flags, it is under `steadfast run`."""
        start, again = {
            "opencode": (["run"], ["--continue"]),
            "codex": (["exec", "--skip-git-repo-check"], ["resume", "--last"]),
            "claude": (["-p"], ["--continue"]),
        }[self.name]
        command = [PEERS_DIR / "agents/node_modules/.bin" / self.name, *start]
        command += [*again, prompt] if goes_on else [prompt]
        command = command if run is None else [BINARY, "run", *run, "--", *command]
        agent(command[0], command[1:], self.folder, **self._variables)
        return self.folder.with_name("log").read_text()


def _entry(server):
    return (
        {"url": server} if isinstance(server, str) else {"command": server[0], "args": server[1:]}
    )
