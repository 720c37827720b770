"""An SDK that times out and retries gets its first generation, if that answers first."""

import threading

import pytest

from cuts import generation
from dialects import document, events, params
from provider import Reply, Tap, wait_until
from proxy import metric, steadfast
from sdks import Call


# Gemini's SDKs do not mark a retry as one.
@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
@pytest.mark.parametrize("mode", ["iterate", "unstreamed"])
def test_a_retry_after_a_timeout_joins_the_generation_that_it_races(ask, provider, dialect, mode):
    answered = threading.Event()
    with steadfast(provider.url) as proxy, Tap(proxy.port) as tap:

        def script(_):
            if len(provider.requests) > 1:
                answered.wait()
                return None
            answer = generation(1, tool=False)
            wait_until(lambda: b"x-stainless-retry-count: 1" in tap.sent.lower())
            if mode == "unstreamed":
                return Reply([document(dialect, answer)], content_type="application/json")
            return Reply(events(dialect, answer))

        provider.script = script
        result = ask(Call(dialect, mode, tap.url, params(dialect, "hi"), retries=3, timeout=2))
        answered.set()
        assert result.is_whole(generation(1, tool=False)), result
        assert metric(proxy, "steadfast_stream_recoveries_total", how="rejoin") >= 1
