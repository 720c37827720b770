"""By default, an SDK gets a whole tool turn wherever it is cut, and can send that turn back."""

import json

import pytest

from dialects import Answer, events, params
from provider import Reply, Tap, error_reply, wait_until
from proxy import IMPATIENT, steadfast
from sdks import READERS, Call, client_for

TOOLS = {
    "chat": {"tools": [{"type": "function", "function": {"name": "read", "strict": True}}]},
    "responses": {"tools": [{"type": "function", "name": "read"}], "store": False},
    "messages": {"tools": [{"name": "read", "input_schema": {"type": "object"}}]},
    "gemini": {"config": {"tools": [{"functionDeclarations": [{"name": "read"}]}]}},
}


def turn(number):
    thought = f"Think{number} it{number} through{number}"
    return Answer(f"gen{number}", f"Take{number} this.", "read", {"line": number}, thought)


def play(provider, *replies):
    remaining = iter(replies)
    provider.script = lambda _: next(remaining)


def cut_turns(dialect):
    """Each is one write, so that its preamble cannot outlast its wait on a busy machine."""
    stream = events(dialect, turn(1))
    return [Reply([b"".join(stream[:count])], reset=True) for count in range(len(stream))]


@pytest.mark.parametrize(("dialect", "mode"), READERS)
def test_a_tool_turn_is_whole_wherever_it_is_cut(ask, provider, dialect, mode):
    with steadfast(provider.url, IMPATIENT) as proxy:
        for cut in cut_turns(dialect):
            play(provider, cut, Reply([b"".join(events(dialect, turn(2)))]))
            result = ask(Call(dialect, mode, proxy.url, params(dialect, "hi") | TOOLS[dialect]))
            assert result.is_whole(turn(1)) or result.is_whole(turn(2)), (cut, result)


@pytest.mark.parametrize(("dialect", "mode"), READERS)
def test_a_call_is_made_again_behind_its_preamble(ask, provider, dialect, mode):
    with steadfast(provider.url, IMPATIENT) as proxy, Tap(proxy.port) as tap:

        def until_the_call_is_cut():
            for event in events(dialect, turn(1)):
                if b"line" in event or b'{\\"l' in event:
                    return
                yield event
                if b"this." in event:
                    wait_until(lambda: b"this." in tap.received)

        play(provider, Reply(until_the_call_is_cut(), reset=True), Reply(events(dialect, turn(2))))
        result = ask(Call(dialect, mode, tap.url, params(dialect, "hi") | TOOLS[dialect]))
    assert result.is_whole(Answer("", turn(1).text, "read", turn(2).arguments)), result


def is_accepted(dialect, body):
    """As providers check it: all reasoning that comes back is whole, under its own seal and id."""
    turns = [turn(1), turn(2)]
    if dialect == "messages":
        sealed = [(answer.reasoning, answer.seal) for answer in turns]
        blocks = [block for block in body["messages"][1]["content"] if block["type"] == "thinking"]
        return len(blocks) == 1 and (blocks[0]["thinking"], blocks[0]["signature"]) in sealed
    items = [item for item in body["input"] if item.get("type") == "reasoning"]
    calls = [item["id"] for item in body["input"] if item.get("type") == "function_call"]
    found = [(item["id"], item.get("encrypted_content"), *calls) for item in items]
    return found in [[(f"rs_{answer.id}", answer.seal, f"fc_{answer.id}")] for answer in turns]


def sent_back(dialect, url, request):
    """The next request, built from what the SDK made of the answer to this one."""
    client = client_for(dialect, url, 0, None)
    if dialect == "messages":
        with client.messages.stream(**request) as stream:
            blocks = [block.to_dict() for block in stream.get_final_message().content]
        said = [{"role": "assistant", "content": blocks}, {"role": "user", "content": "go on"}]
        return request | {"messages": request["messages"] + said}
    with client.responses.stream(**request) as stream:
        items = [
            json.loads(item.to_json(warnings=False)) for item in stream.get_final_response().output
        ]
    return request | {"input": request["input"] + items}


@pytest.mark.parametrize("dialect", ["messages", "responses"])
def test_the_next_turn_passes_the_providers_checks(provider, dialect):
    def strict(body):
        return Reply(events(dialect, turn(3))) if is_accepted(dialect, body) else error_reply(400)

    with steadfast(provider.url, IMPATIENT) as proxy, steadfast(provider.url) as replica:
        refused_directly = 0
        for cut in cut_turns(dialect):
            play(provider, cut, Reply([b"".join(events(dialect, turn(2)))]))
            request = sent_back(dialect, proxy.url, params(dialect, "hi") | TOOLS[dialect])
            refused_directly += not is_accepted(dialect, request)
            provider.script = strict
            sent_back(dialect, replica.url, request)
    # On Responses an SDK never sends a fragment back, so the conversation may leave the proxy.
    assert bool(refused_directly) == (dialect == "messages")
