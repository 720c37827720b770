"""One way to call the official SDKs, in Python here and in Node through node/client.mjs."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from dialects import DIALECTS
from provider import PATIENCE
from proxy import PEERS_DIR

LANGUAGES = ["python", "node"]
# Plain iteration, and the `.stream()` wrapper where the SDK has one.
READERS = [(d, "iterate") for d in DIALECTS] + [(d, "wrapper") for d in DIALECTS if d != "gemini"]


@dataclass
class Call:
    dialect: str
    mode: str  # "iterate", "wrapper" or "unstreamed"
    url: str
    params: dict
    # None leaves the SDK's default.
    retries: int | None = 0
    timeout: float | None = PATIENCE


@dataclass
class Result:
    text: str = ""
    arguments: str = ""
    finished: bool = False
    error: str | None = None

    def is_whole(self, answer):
        try:
            arguments = json.loads(self.arguments or "null")
        except ValueError:
            return False
        complete = self.finished and not self.error
        return complete and (self.text, arguments) == (answer.text, answer.arguments)


@cache
def client_for(dialect, url, retries, timeout):
    # Each SDK takes about a second to import, and a client's own process needs only one.
    if dialect == "gemini":
        from google import genai

        return genai.Client(api_key="dummy", http_options={"base_url": url})
    options = {"max_retries": retries, "timeout": timeout}
    options = {name: value for name, value in options.items() if value is not None}
    if dialect == "messages":
        import anthropic

        return anthropic.Anthropic(api_key="dummy", base_url=url, **options)
    import openai

    return openai.OpenAI(api_key="dummy", base_url=f"{url}/v1", **options)


def _chat(client, call, result):
    def take(part, finish_reason):
        result.text += part.content or ""
        result.arguments += "".join(t.function.arguments or "" for t in part.tool_calls or [])
        result.finished |= bool(finish_reason)

    api = client.chat.completions
    if call.mode == "iterate":
        for chunk in api.create(**call.params, stream=True):
            for choice in chunk.choices:
                take(choice.delta, choice.finish_reason)
    else:
        choice = _final(api, call, "get_final_completion").choices[0]
        take(choice.message, choice.finish_reason)


def _responses(client, call, result):
    if call.mode == "iterate":
        for event in client.responses.create(**call.params, stream=True):
            if event.type == "response.output_text.delta":
                result.text += event.delta
            elif event.type == "response.function_call_arguments.delta":
                result.arguments += event.delta
            result.finished |= event.type == "response.completed"
    else:
        response = _final(client.responses, call, "get_final_response")
        result.text = response.output_text
        result.arguments = "".join(getattr(item, "arguments", "") for item in response.output)
        result.finished = response.status == "completed"


def _messages(client, call, result):
    if call.mode == "iterate":
        for event in client.messages.create(**call.params, stream=True):
            delta = getattr(event, "delta", None)
            result.text += getattr(delta, "text", "")
            result.arguments += getattr(delta, "partial_json", "")
            result.finished |= bool(getattr(delta, "stop_reason", None))
    else:
        message = _final(client.messages, call, "get_final_message")
        for block in message.content:
            result.text += getattr(block, "text", "")
            result.arguments += json.dumps(block.input) if block.type == "tool_use" else ""
        result.finished = bool(message.stop_reason)


def _gemini(client, call, result):
    for chunk in client.models.generate_content_stream(**call.params):
        for candidate in chunk.candidates or []:
            for part in (candidate.content and candidate.content.parts) or []:
                result.text += "" if part.thought else part.text or ""
                result.arguments += (
                    json.dumps(part.function_call.args) if part.function_call else ""
                )
            result.finished |= bool(candidate.finish_reason)


def _final(api, call, getter):
    if call.mode == "unstreamed":
        return api.create(**call.params)
    with api.stream(**call.params) as stream:
        return getattr(stream, getter)()


def _ask_python(call):
    read = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
    client = client_for(call.dialect, call.url, call.retries, call.timeout)
    result = Result()
    try:
        read[call.dialect](client, call, result)
    except Exception as error:
        result.error = f"{type(error).__name__}: {error}"
    return result


@contextmanager
def sdk(language):
    """A function from a Call to its Result, for one call at a time."""
    if language == "python":
        yield _ask_python
        return
    # Evaluated rather than run as a file, so that imports resolve from the working directory.
    source = (Path(__file__).parent / "node/client.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=PEERS_DIR / "node", **pipes) as node:

        def ask(call):
            print(json.dumps(asdict(call)), file=node.stdin, flush=True)
            return Result(**json.loads(node.stdout.readline()))

        try:
            yield ask
        finally:
            node.kill()
