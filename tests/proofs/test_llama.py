"""The official SDKs and a real llama.cpp server, with a bad link between it and the proxy."""

import json
from itertools import cycle, islice
from urllib.request import Request, urlopen

import openai
import pytest

from dialects import params
from llama import llama_server, read_events
from prometheus import query, scraping
from provider import Provider, Reply, wait_until
from proxy import BINARY, metric, service, steadfast
from sdks import Call, client_for, sdk

QUESTIONS = ["Why is the sky blue?", "What does a proxy server do?", "How is bread made?"]
PATHS = {"chat": "chat/completions", "messages": "messages", "responses": "responses"}
SUM = "What is 2+3? Think in one short sentence."
CUTS = [6, 11, 17]


@pytest.fixture(scope="module")
def llama():
    with llama_server() as server:
        yield server


def link(llama, dialect, faults):
    """Relays to llama.cpp. A fault is None, or the number of events to pass before a reset."""

    with urlopen(f"{llama.url}/health") as health:
        server = health.headers["server"]

    def relay(body, limit):
        request = Request(f"{llama.url}/v1/{PATHS[dialect]}", json.dumps(body).encode())
        with urlopen(request) as response:
            yield from islice(read_events(response), limit)

    def script(body):
        limit = next(faults, None)
        kind = "text/event-stream" if body.get("stream") else "application/json"
        return None if limit == 0 else Reply(relay(body, limit), bool(limit), 200, kind, server)

    return Provider(script)


def greedy(dialect, question, max_tokens=20):
    limit = "max_output_tokens" if dialect == "responses" else "max_tokens"
    return params(dialect, question) | {limit: max_tokens, "extra_body": {"temperature": 0}}


def ask(server, dialect, question):
    with sdk("python") as call:
        return call(Call(dialect, "iterate", server.url, greedy(dialect, question)))


@pytest.mark.parametrize("stream", [True, False])
def test_answers_arrive_while_connections_are_reset(llama, monkeypatch, stream):
    def answer(server, question):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        api = openai.OpenAI(api_key="dummy").chat.completions
        reply = api.create(**greedy("chat", question), stream=stream)
        if not stream:
            return reply.choices[0].message.content
        return "".join(choice.delta.content or "" for chunk in reply for choice in chunk.choices)

    def bad_link():
        """Three resets before any header, and one after the first bytes, for every call."""
        return link(llama, "chat", cycle([0, 0, 0, 1, None]))

    def command(port):
        return [BINARY, "--upstream", f"{bad.url}/v1", "--listen", f"127.0.0.1:{port}"]

    with bad_link() as bad, pytest.raises(openai.APIConnectionError):
        answer(bad, QUESTIONS[0])
    with bad_link() as bad, service(command, "/healthz") as proxy, scraping(proxy) as prometheus:
        for question in QUESTIONS:
            text = answer(proxy, question)
            print(f"{question} {text!r}")
            assert text and text == answer(llama, question)
        retries = 4 * len(QUESTIONS)
        wait_until(lambda: query(prometheus, f"sum(steadfast_retries_total) == {retries}"))


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("dialect", PATHS)
def test_a_continued_answer_equals_the_uncut_one(llama, dialect, question):
    uncut = ask(llama, dialect, question)
    assert uncut.finished and uncut.text, uncut
    print(repr(uncut.text))
    for cut in CUTS:
        with (
            link(llama, dialect, iter([cut])) as bad,
            steadfast(f"{bad.url}/v1", prefill="assistant") as proxy,
        ):
            assert ask(proxy, dialect, question) == uncut, cut
            assert metric(proxy, "steadfast_stream_recoveries_total", how="continue") == 1


@pytest.mark.parametrize("dialect", PATHS)
def test_the_server_takes_a_complaint_about_its_answer(llama, dialect):
    assert "sky" in ask(llama, dialect, QUESTIONS[0]).text
    with steadfast(f"{llama.url}/v1", 'validation.forbidden_keywords = ["sky"]') as proxy:
        result = ask(proxy, dialect, QUESTIONS[0])
        attempts = metric(proxy, "steadfast_upstream_attempts_total")
    print(f"after {attempts:.0f} attempts: {result}")
    assert attempts > 1 and "sky" not in result.text
    assert result.finished or "forbidden keyword" in result.error


@pytest.fixture(scope="module")
def reasoner():
    with llama_server("reasoner") as server:
        yield server


def thought_and_answer(server, dialect):
    """What the SDK's `.stream()` wrapper makes of one answer, as it would go into the history."""
    api = client_for(dialect, server.url, 0, 600)
    arguments = greedy(dialect, SUM, 300)
    if dialect == "chat":
        with api.chat.completions.stream(**arguments) as stream:
            message = stream.get_final_completion().choices[0].message
            return message.reasoning_content, message.content
    if dialect == "messages":
        with api.messages.stream(**arguments) as stream:
            thinking, text = stream.get_final_message().content
            return thinking.thinking, text.text
    # The wrapper needs an `output_index`, which llama.cpp does not send.
    *_, last = api.responses.create(**arguments, stream=True)
    return tuple(item.content[0].text for item in last.response.output)


@pytest.mark.parametrize("dialect", PATHS)
def test_reasoning_goes_on_as_it_would_have_through_two_cuts(reasoner, dialect):
    with (
        link(reasoner, dialect, iter([9, 14])) as bad,
        steadfast(f"{bad.url}/v1", prefill="assistant") as proxy,
    ):
        thought, answer = thought_and_answer(proxy, dialect)
        assert metric(proxy, "steadfast_stream_recoveries_total", how="continue") == 2
    print(repr(thought), repr(answer))
    # A prefill is computed in one batch, whose rounding may tip a close choice of words later on.
    uncut = openai.OpenAI(api_key="dummy", base_url=f"{reasoner.url}/v1").chat.completions.create(
        **greedy("chat", SUM, 40)
    )
    beginning = uncut.choices[0].message.reasoning_content
    assert len(beginning.split()) > 25 and thought.startswith(beginning)
    assert "5" in answer and "steadfast" not in thought
