"""Interrupts a real model in tasks that have one right output, and counts the wrong joins."""

import argparse
import hashlib
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

from llama import llama_server, read_events
from provider import Provider, Reply
from proxy import steadfast

SLOT_COUNT = 4
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages"}
STRATEGIES = {"prefill": "assistant", "ask": "ask"}
COPY = "Copy this text exactly, and write nothing else.\n\n"
PARAGRAPH = (
    "The ferry leaves at six. If the wind rises, it waits in the harbour until noon. "
    "Passengers with bicycles board first, and dogs must stay on deck. "
    "Tickets bought on board cost two euros more. The last crossing is at nine."
)
STEPS = (
    "Before the release:\n\n- Run the tests on a clean checkout.\n- Update the changelog.\n"
    "- Tag the commit and push the tag.\n\nAfter the release, tell the support team "
    "and close the milestone."
)
PYTHON = """```python
def total(rows):
    result = 0
    for row in rows:
        if row.is_paid:
            result += row.amount
        log(row)
    return result
```"""
SCRIPT = """```javascript
function getName(user) {
  if (user.displayName) {
    return user.displayName.toUpperCase();
  }
  return user.firstName + " " + user.lastName;
}
```"""
CITIES = [("Oslo", "Norway"), ("Lima", "Peru"), ("Hanoi", "Vietnam"), ("Accra", "Ghana")]


@dataclass(frozen=True)
class Task:
    kind: str
    dialect: str
    prompt: str
    expected: str

    def build_body(self):
        return {
            "model": "m",
            "stream": True,
            "temperature": 0,
            "max_tokens": 120,
            "messages": [{"role": "user", "content": self.prompt}],
        }

    def is_right(self, text):
        """A table's padding and the length of its rule may vary. Nothing else may."""
        if self.kind != "tables":
            return text.strip() == self.expected
        return parse_table(text) == parse_table(self.expected)


def parse_table(text):
    return [[cell.strip(" -") for cell in row.split("|")] for row in text.strip().splitlines()]


def format_table(header, rows):
    return "\n".join(f"| {left} | {right} |" for left, right in [header, ("-", "-"), *rows])


TASKS = [
    Task(
        "counting",
        "chat",
        "Count from 31 to 46, separated by commas. Write only the numbers.",
        ",".join(map(str, range(31, 47))),
    ),
    Task(
        "counting",
        "messages",
        "Count down from 25 to 8, one number on each line. Write only the numbers.",
        "\n".join(map(str, range(25, 7, -1))),
    ),
    Task("copying", "chat", COPY + PARAGRAPH, PARAGRAPH),
    Task("copying", "messages", COPY + STEPS, STEPS),
    Task(
        "tables",
        "chat",
        "Write a Markdown table with the columns Number and Square, for 3 to 8. "
        "Write only the table.",
        format_table(("Number", "Square"), [(number, number**2) for number in range(3, 9)]),
    ),
    Task(
        "tables",
        "messages",
        "Write a Markdown table with the columns City and Country, for "
        f"{', '.join(city for city, _ in CITIES)}. Write only the table.",
        format_table(("City", "Country"), CITIES),
    ),
    Task(
        "code",
        "chat",
        f"Rename `user` to `person`. Reply with only the code block.\n\n{SCRIPT}",
        SCRIPT.replace("user", "person"),
    ),
    Task(
        "code",
        "messages",
        f"Rename `result` to `paid`. Reply with only the code block.\n\n{PYTHON}",
        PYTHON.replace("result", "paid"),
    ),
]


def post_request(url, dialect, body):
    with urlopen(Request(url + PATHS[dialect], json.dumps(body).encode())) as response:
        return list(read_events(response))


def parse_event(event):
    data = event.partition(b"data: ")[2]
    return json.loads(data) if data.startswith(b"{") else {}


def get_text(events):
    deltas = (
        (data.get("choices") or [data])[0].get("delta", {}) for data in map(parse_event, events)
    )
    return "".join(delta.get("content") or delta.get("text") or "" for delta in deltas)


class Model:
    """llama.cpp with reasoning off. Each response is stored in `directory` by its request."""

    def __init__(self, url, directory):
        self.url, self.directory = url, directory

    def generate_events(self, dialect, body):
        body = body | {"chat_template_kwargs": {"enable_thinking": False}}
        file = self.directory / hashlib.sha256(json.dumps([dialect, body]).encode()).hexdigest()
        if not file.exists():
            file.write_bytes(b"".join(post_request(self.url, dialect, body)))
        with file.open("rb") as stored:
            return list(read_events(stored))


def run_interrupted(model, task, strategy, first_events):
    """Returns the client's text, or None if its stream ended in an error, and the request count."""

    def send_first_events():
        yield from first_events
        # A reset discards whatever the proxy has not yet read.
        time.sleep(0.5)

    def script(body):
        if body == task.build_body():
            return Reply(send_first_events(), reset=True)
        return Reply(model.generate_events(task.dialect, body), server="llama.cpp")

    with (
        Provider(script) as link,
        steadfast(f"{link.url}/v1", prefill=STRATEGIES[strategy]) as proxy,
    ):
        events = post_request(proxy.url, task.dialect, task.build_body())
    has_failed = any("error" in parse_event(event) for event in events)
    return None if has_failed else get_text(events), len(link.requests)


def list_interruptions(model, pool, options):
    """Yields each task that the model gets right, with the events before each interruption."""
    runs = pool.map(lambda task: model.generate_events(task.dialect, task.build_body()), TASKS)
    for task, events in zip(TASKS, runs, strict=True):
        if not task.is_right(get_text(events)):
            print(f"wrong with no interruption, so left out: {get_text(events)!r}", flush=True)
            continue
        indexes = [index for index, event in enumerate(events) if get_text([event])]
        random.Random(task.prompt).shuffle(indexes)
        for index in sorted(indexes[options.skip :][: options.points]):
            yield task, events[: index + 1]


def count_joins(model, options):
    counts = Counter()
    with ThreadPoolExecutor(SLOT_COUNT) as pool:
        points = list(list_interruptions(model, pool, options))
        cases = [(task, name, events) for name in options.strategies for task, events in points]
        results = pool.map(lambda case: run_interrupted(model, *case), cases)
        for (task, strategy, events), (text, request_count) in zip(cases, results, strict=True):
            is_wrong = text is not None and not task.is_right(text)
            for kind in (task.kind, "all"):
                counts[strategy, kind, "points"] += 1
                counts[strategy, kind, "requests"] += request_count - 1
                counts[strategy, kind, "accepted"] += text is not None
                counts[strategy, kind, "wrong"] += is_wrong
            if is_wrong:
                delivered = get_text(events)
                print(f"wrong {strategy}: {delivered!r} + {text[len(delivered) :]!r}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=12, help="interruption points in each task")
    parser.add_argument("--skip", type=int, default=0, help="points to skip, for a fresh sample")
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--cache", type=Path, help="a directory that keeps the model's responses")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, llama_server("reasoner", SLOT_COUNT) as server:
        counts = count_joins(Model(server.url, options.cache or Path(scratch)), options)
    columns = ["points", "requests", "accepted", "wrong"]
    print(f"| Strategy | Text | {' | '.join(columns)} |")
    for strategy in options.strategies:
        for kind in [*dict.fromkeys(task.kind for task in TASKS), "all"]:
            cells = (str(counts[strategy, kind, column]) for column in columns)
            print(f"| {strategy} | {kind} | {' | '.join(cells)} |")
    return any(counts[strategy, "all", "wrong"] for strategy in options.strategies)


if __name__ == "__main__":
    sys.exit(main())
