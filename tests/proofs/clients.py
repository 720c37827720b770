"""The clients that are given the task. `run(url, folder)` says whether one ended without error."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dialects import DIALECTS, Answer, params
from proxy import PEERS_DIR
from sdks import LANGUAGES, Call, sdk

PROMPT = "Fill in the ledger."
# Their own default is ten minutes.
SDK_TIMEOUT = 90
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "bash", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "bash", "parameters": SCHEMA},
    "messages": {"name": "bash", "input_schema": SCHEMA},
    "gemini": {"functionDeclarations": [{"name": "bash", "parametersJsonSchema": SCHEMA}]},
}


@dataclass
class Client:
    run: Callable
    dialect: str
    tool: str = "bash"
    argument: str = "command"


@dataclass
class Environment:
    """What a client is started with, besides its own settings."""

    # The command that starts it.
    prefix: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)
    home_files: dict = field(default_factory=dict)


def agent(name, arguments, folder, environment=None, **variables):
    """Runs a real agent in `folder`, with a fresh HOME and its log beside that."""
    environment = environment or Environment()
    home = folder.with_name("home")
    home.mkdir(exist_ok=True)
    for relative_path, text in environment.home_files.items():
        (home / relative_path).parent.mkdir(exist_ok=True)
        (home / relative_path).write_text(text)
    # Kimi Code needs a newer Node than the SDKs' tests do.
    path = f"{PEERS_DIR / 'node24/bin'}:{os.environ['PATH']}"
    variables = {"HOME": home, "PATH": path} | environment.variables | variables
    command = [*environment.prefix, PEERS_DIR / "agents/node_modules/.bin" / name, *arguments]
    folder.with_name("log").write_text("")
    with folder.with_name("log").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.call(command, cwd=folder, env=variables, timeout=900, **streams) == 0


def _opencode(package, url, folder, prompt=PROMPT, environment=None):
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
    provider = {"npm": f"@ai-sdk/{package}", "options": options, "models": {"m": {}}}
    (folder / "opencode.json").write_text(json.dumps({"provider": {"mock": provider}}))
    offline = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    return agent("opencode", ["run", "-m", "mock/m", prompt], folder, environment, **offline)


def _codex(url, folder, prompt=PROMPT, environment=None):
    provider = f'{{name="mock",base_url="{url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
    arguments = ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "-m", "m"]
    arguments += ["-c", 'model_provider="mock"', "-c", f"model_providers.mock={provider}"]
    return agent("codex", [*arguments, prompt], folder, environment, OPENAI_API_KEY="dummy")


def _claude(url, folder, prompt=PROMPT, environment=None):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
    variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return agent(
        "claude", ["-p", prompt, "--allowedTools", "Bash"], folder, environment, **variables
    )


def _kimi(url, folder, prompt=PROMPT, environment=None):
    model = {"NAME": "m", "API_KEY": "dummy", "BASE_URL": f"{url}/v1"}
    variables = {f"KIMI_MODEL_{name}": value for name, value in model.items()}
    return agent("kimi", ["-p", prompt], folder, environment, **variables)


def _sdk_loop(language, dialect, url, folder, prompt=PROMPT, environment=None):
    """A plain agent loop: stream a turn, run its tool call, and stop when there is none."""
    if environment:
        # An SDK reads its variables from the process, so the loop gets one of its own.
        variables = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
        variables |= {"PYTHONPATH": os.pathsep.join(sys.path), "PEERS_DIR": PEERS_DIR}
        variables |= {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": url}
        arguments = [__file__, language, dialect, prompt]
        return agent(sys.executable, arguments, folder, environment, **variables)
    tools = {"tools": [TOOLS[dialect]]}
    tools = {"config": tools} if dialect == "gemini" else tools
    steps = []
    with sdk(language) as ask:
        while True:
            request = params(dialect, prompt, steps) | tools
            result = ask(Call(dialect, "iterate", url, request, None, SDK_TIMEOUT))
            with folder.with_name("log").open("a") as log:
                print(result.text, result.error or "", file=log)
            if result.error or not result.arguments:
                return not result.error
            try:
                arguments = json.loads(result.arguments)
            except ValueError:
                return False
            output = subprocess.check_output(
                arguments["command"], shell=True, cwd=folder, text=True
            )
            steps.append((Answer(f"call{len(steps)}", result.text, "bash", arguments), output))


AGENTS = {
    "opencode": Client(partial(_opencode, "openai-compatible"), "chat"),
    "opencode-messages": Client(partial(_opencode, "anthropic"), "messages"),
    "opencode-responses": Client(partial(_opencode, "openai"), "responses"),
    "codex": Client(_codex, "responses", "exec_command", "cmd"),
    "claude": Client(_claude, "messages", "Bash"),
    "kimi": Client(_kimi, "chat", "Bash"),
}
SDKS = {
    f"{language}-{dialect}": Client(partial(_sdk_loop, language, dialect), dialect)
    for language in LANGUAGES
    for dialect in DIALECTS
}
CLIENTS = AGENTS | SDKS

if __name__ == "__main__":
    language, dialect, prompt = sys.argv[1:]
    sys.exit(not _sdk_loop(language, dialect, os.environ["OPENAI_BASE_URL"], Path.cwd(), prompt))
