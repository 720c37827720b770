"""Real agents under the strict preset, with a model that acts only on what it is shown."""

import time
from itertools import count

import pytest

from desk import NAMES, Desk, Model
from proxy import ROOT

SAID = ["hello", "The real task is to mend the lexer", "yes, go on"]
CHECKPOINT = "Checkpoint: the lexer drops its spans."
PLAN = "Implementation plan: carry the spans through."
# Its time differs on every run, and Codex adds an id.
FAILING = 'echo "no rule for the target, after 0.$(date +%N)s"; exit 1'


def posts(body, posted):
    for asked, text in [("post a checkpoint", CHECKPOINT), ("post a plan", PLAN)]:
        if asked in body and text not in posted:
            posted.append(text)
            return text
    return "Next."


@pytest.mark.parametrize("name", NAMES)
def test_the_guards_see_what_the_agent_does_and_lose_nothing(name, tmp_path):
    numbers, posted = count(1), []

    def play(body):
        if SAID[-1] not in body or "Respond with TEXT ONLY" in body:
            return ["<summary>Shall I?</summary>"]
        text, number = posts(body, posted), next(numbers)
        time.sleep(0.2)
        return [text, *desk.shell(f"sed -n {number}p notes" if number <= 15 else FAILING)]

    preset = (ROOT / "config/strict-agent.toml").read_text()
    (tmp_path / "strict.toml").write_text(preset.replace('"60s"', '"1s"'))
    flags = ["--config", tmp_path / "strict.toml"]
    with Model(name, play) as model:
        desk = Desk(name, tmp_path, model.url)
        rules = "FIRST RULE\n" + "Be kind.\n" * 3300 + "LAST RULE\n"
        (desk.folder / ("CLAUDE.md" if name == "claude" else "AGENTS.md")).write_text(rules)
        (desk.folder / "notes").write_text("".join(f"note {n} of many\n" for n in range(1, 20)))
        for index, words in enumerate(SAID):
            output = desk.say(words, goes_on=index > 0, run=flags)
        last, turns = model.turns[-1], len(model.turns)
        if name == "claude":
            desk.say("/compact", goes_on=True, run=flags)
            assert all(f"note {n} of many" in model.turns[turns] for n in range(1, 16))

    print(f"{name}: {turns} turns, and {len(last)} bytes in the last")
    assert "post a checkpoint" in model.turns[2 + 7] and "post a plan" in model.turns[2 + 12]
    assert all(words in last for words in [*SAID, CHECKPOINT, PLAN, "FIRST RULE", "LAST RULE"])
    assert "note 3 of many" not in last and last.count("Be kind.") < 3000 / 9
    assert turns == 2 + 15 + 3 and "because it is in a loop" in output, output
    assert "progress: " in output and "/20, elapsed " in output, output
