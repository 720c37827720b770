"""Each SDK's parser accepts the keep-alives of a stream that is waiting or held."""

import pytest

from cuts import generation
from dialects import events, params
from provider import Reply, Tap, error_reply, wait_until
from proxy import IMPATIENT, steadfast
from sdks import READERS, Call

pytestmark = pytest.mark.parametrize(("dialect", "mode"), READERS)
SETTINGS = f'{IMPATIENT}[stream]\nhold = "all"\nkeepalive_after = "50ms"'


@pytest.fixture
def tap(provider):
    with steadfast(provider.url, SETTINGS) as proxy, Tap(proxy.port) as tap:
        yield tap


def await_keepalive(tap):
    wait_until(lambda: tap.received.partition(b"\r\n\r\n")[2])


def after_keepalive(tap, chunks):
    """The head goes first, since until then an SDK that declares no timeout gets no keep-alive."""
    await_keepalive(tap)
    yield from chunks


def test_an_answer_follows_keepalives(ask, provider, tap, dialect, mode):
    provider.script = lambda _: Reply(after_keepalive(tap, events(dialect, generation(1))))
    result = ask(Call(dialect, mode, tap.url, params(dialect, "hi")))
    assert result.is_whole(generation(1)), result
    assert len(provider.requests) == 1


def test_a_held_answer_is_replaced_after_keepalives(ask, provider, tap, dialect, mode):
    def stalled():
        yield from events(dialect, generation(1))[:5]
        await_keepalive(tap)

    replies = iter([Reply(stalled(), reset=True), Reply(events(dialect, generation(2)))])
    provider.script = lambda _: next(replies)
    result = ask(Call(dialect, mode, tap.url, params(dialect, "hi")))
    assert result.is_whole(generation(2)), result


def test_a_refusal_after_keepalives_raises_with_its_message(ask, provider, tap, dialect, mode):
    replies = iter([Reply(after_keepalive(tap, []), reset=True), error_reply(400)])
    provider.script = lambda _: next(replies)
    result = ask(Call(dialect, mode, tap.url, params(dialect, "hi")))
    assert "scripted failure" in (result.error or ""), result
