"""Where the provider can prefill, a cut text answer arrives exactly as if it had not been cut."""

import pytest

from cuts import cuts, generation
from dialects import Answer, events, params
from provider import Reply, error_reply
from proxy import IMPATIENT, metric, steadfast
from sdks import Call

WHOLE = generation(1, tool=False)


def answer_again(dialect, body):
    """As the provider would: goes on from a prefill that keeps its rules, or starts over."""
    last = body["messages"][-1]
    if last["role"] != "assistant" or (dialect == "chat" and not last.get("partial")):
        return Reply(events(dialect, generation(2, tool=False)))
    content = last["content"]
    prefix = content if isinstance(content, str) else "".join(part["text"] for part in content)
    if not WHOLE.text.startswith(prefix) or (dialect == "messages" and prefix != prefix.rstrip()):
        return error_reply(400)
    return Reply(events(dialect, Answer("continued", WHOLE.text.removeprefix(prefix))))


@pytest.mark.parametrize("mode", ["iterate", "wrapper"])
@pytest.mark.parametrize(("dialect", "prefill"), [("chat", "partial"), ("messages", "assistant")])
def test_a_cut_answer_is_continued_exactly(ask, provider, dialect, prefill, mode):
    stream = events(dialect, WHOLE)
    first_word = next(event for event in stream if b"Take1" in event)
    last_word = next(event for event in stream if b"stops1." in event)
    finish = next(event for event in stream if b'"stop"' in event or b'"end_turn"' in event)
    with steadfast(provider.url, f'{IMPATIENT}[stream]\nhold = "opening"', prefill) as proxy:
        for sent, reset in cuts(stream):
            first = [Reply([sent], reset)]
            provider.script = lambda body, first=first: (
                first.pop() if first else answer_again(dialect, body)
            )
            result = ask(Call(dialect, mode, proxy.url, params(dialect, "hi")))
            restarted = first_word not in sent and result.is_whole(generation(2, tool=False))
            if last_word.rstrip() in sent and finish.rstrip() not in sent and result.error:
                # The continuation was empty, which does not show that the text was complete.
                assert WHOLE.text.startswith(result.text) and not result.finished
                continue
            assert restarted or result.is_whole(WHOLE), (sent[-200:], result)
        assert metric(proxy, "steadfast_stream_recoveries_total", how="continue") > 0
