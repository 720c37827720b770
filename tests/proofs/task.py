"""A scripted model with a two-turn task: a tool call, then an answer. One fault meets it once."""

import json
import re
import threading
import time
from dataclasses import replace
from itertools import count

from dialects import Answer, document, events
from provider import Provider, Reply, error_reply

SECONDS_A_TOKEN = 0.05
BLACKOUT_SECONDS = 40
COMMAND = 'echo written >> ledger && echo "the ledger has $(grep -c . ledger) lines"'
# Where each fault strikes: the turn, and the share of its hundred tokens that has been sent.
MOMENTS = {
    "cut in reasoning": ("call", 30),
    "cut in text": ("answer", 65),
    "clean end in text": ("answer", 65),
    "cut in a tool call": ("call", 85),
    "hang": ("call", 0),
    "blackout": ("call", 30),
    "changed address": ("call", 30),
}
LIMIT_SECONDS = 55
# A provider's concurrency limits, with the status and the error that its users report.
LIMITS = {
    # Z.ai's, while the account's other programs use all of its concurrency.
    "429 for 55 s": (429, {"code": "1302", "message": "Rate limit reached for requests"}),
    # Kimi Code's, for any request beyond MAX_IN_FLIGHT.
    "403 past the limit": (
        403,
        {
            "type": "permission_error",
            "message": "You've reached your concurrent request limit. "
            "Please wait for your ongoing requests to finish and try again.",
        },
    ),
}
MAX_IN_FLIGHT = 1
TOKEN = re.compile(
    rb'"(reasoning_content|content|thinking|text|delta|partial_json|arguments)": "[^"]'
)
ASKED_TO_GO_ON = re.compile(r"Begin your reply with exactly .*\n\n(.+)", re.S)
REPEAT = re.compile(rb"^event: \S+\.(done|completed)")


def _values(value):
    """Every object and string in a request."""
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)


def _words(stem, take, number):
    """No two attempts are worded alike, so a join of two is seen."""
    return " ".join(f"{stem}{take}x{word}" for word in range(number)) + "."


class Task(Provider):
    def __init__(self, client, fault, link):
        self._client, self._fault, self._link = client, fault, link
        self._takes = count(1)
        self._answers = []
        self._is_over = threading.Event()
        self.tokens = 0
        self.began = None
        self.saw_broken_history = False
        self._slots = threading.Semaphore(MAX_IN_FLIGHT)
        super().__init__(self._apply_limit, link.far_address)

    def has_answer_in(self, output):
        """Whether the output holds all of one answer to the second turn."""
        return any(answer.text in output for answer in self._answers if not answer.tool)

    def stop(self):
        self._is_over.set()
        super().stop()

    def _apply_limit(self, body):
        if body.get("tools"):
            self.began = self.began or time.monotonic()
        if self._fault not in LIMITS:
            return self._reply(body)
        if self._fault == "429 for 55 s":
            if self.began and time.monotonic() > self.began + LIMIT_SECONDS:
                return self._reply(body)
        elif self._slots.acquire(blocking=False):
            reply = self._reply(body)
            return replace(reply, chunks=self._hold_slot(reply.chunks))
        status, error = LIMITS[self._fault]
        content = json.dumps({"type": "error", "error": error}).encode()
        return Reply([content], status=status, content_type="application/json")

    def _hold_slot(self, chunks):
        try:
            yield from chunks
        finally:
            self._slots.release()

    def _reply(self, body):
        if not body.get("tools"):  # Agents also ask for a title.
            return self._whole(body, Answer("title", "A ledger"))
        if not self._are_seals_unbroken(body):
            return error_reply(400)
        strings = [value for value in _values(body) if isinstance(value, str)]
        said = {text.strip() for text in strings if re.match(r"\s*word\d+x", text)}
        quoted = next(filter(None, map(ASKED_TO_GO_ON.search, strings)), None)
        self.saw_broken_history |= not (quoted or said <= {answer.text for answer in self._answers})
        turn = "answer" if any(re.search(r"ledger has \d", text) for text in strings) else "call"
        answer = self._answer(turn, has_preamble=bool(said))
        if quoted:
            answer = self._go_on(answer, quoted[1])
        strikes_in, after = MOMENTS.get(self._fault, (None, 0))
        fault = None
        if strikes_in == turn:
            fault, self._fault = self._fault, None
        if fault == "hang":
            self._is_over.wait()
            return None
        if self._client.dialect != "gemini" and not body.get("stream"):
            for _ in self._paced(answer, None, 0):
                pass
            return self._whole(body, answer)
        return Reply(
            self._paced(answer, fault, after), reset=bool(fault) and fault.startswith("cut")
        )

    def _whole(self, body, answer):
        if body.get("stream"):
            return Reply(events(self._client.dialect, answer))
        return Reply([document(self._client.dialect, answer)], content_type="application/json")

    def _are_seals_unbroken(self, body):
        """As providers do, refuses reasoning that this model did not finish and seal."""
        sealed = {answer.seal: answer for answer in self._answers}
        for block in (value for value in _values(body) if isinstance(value, dict)):
            answer = sealed.get(block.get("signature") or block.get("encrypted_content"))
            if block.get("type") == "thinking" and (
                not answer or answer.reasoning != block["thinking"]
            ):
                return False
            if block.get("type") == "reasoning" and not answer:
                return False
        return True

    def _answer(self, turn, has_preamble):
        take = next(self._takes)
        if turn == "answer":
            answer = Answer(
                f"take{take}", _words("word", take, 70), reasoning=_words("thought", take, 30)
            )
        else:
            call = self._client.tool, {self._client.argument: COMMAND}
            answer = Answer(
                f"take{take}", _words("word", take, 10), *call, _words("thought", take, 60), 30
            )
            # Asked for the call that follows a text of its own, the model does not say that again.
            answer = replace(answer, text="") if has_preamble else answer
        self._answers.append(answer)
        return answer

    def _go_on(self, answer, quoted):
        """A model that is asked to go on from its last sentence does so."""
        text = next(earlier.text for earlier in self._answers if quoted in earlier.text)
        self._answers[-1] = replace(answer, text=text[text.index(quoted) :])
        return self._answers[-1]

    def _paced(self, answer, fault, after):
        """Generates for as long as the connection takes what is written."""
        sent = 0
        for event in events(self._client.dialect, answer):
            # Gemini sends a call in one event, once all of it has been generated.
            tokens = answer.pieces if b"functionCall" in event else len(TOKEN.findall(event)[:1])
            for _ in range(0 if REPEAT.match(event) else tokens):
                if fault and sent == after and not self._strike(fault):
                    return
                time.sleep(SECONDS_A_TOKEN)
                sent += 1
                self.tokens += 1
            yield event

    def _strike(self, fault):
        """Returns whether the stream goes on."""
        if fault == "blackout":
            self._link.lose_packets()
            self._link.later(BLACKOUT_SECONDS, self._link.stop_losing)
        elif fault == "changed address":
            self._link.change_address()
        return fault in ("blackout", "changed address")
