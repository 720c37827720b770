"""The wheel that scripts/wheel has built, run outside the checkout with no Rust in reach."""

import shutil
import subprocess
import sys

from dialects import Answer, events
from provider import PATIENCE, Provider, Reply
from proxy import PEERS_DIR, ROOT

PROGRAM = """from openai import OpenAI
ask = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
for chunk in OpenAI(max_retries=0).chat.completions.create(**ask):
    print(*(choice.delta.content or "" for choice in chunk.choices), end="")"""


def test_uvx_carries_a_program_past_two_resets(tmp_path):
    [built] = (ROOT / "target/wheels").glob("*.whl")
    wheel = shutil.copy(built, tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys._base_executable)
    replies = iter([None, None, Reply(events("chat", Answer("one", "Delivered")))])
    with Provider(lambda _: next(replies)) as provider:
        uvx = [PEERS_DIR / "wheel/bin/uvx", "--offline", "--from", wheel]
        run = subprocess.run(
            [*uvx, "steadfast", "run", "--", sys.executable, "-c", PROGRAM],
            env={
                "PATH": tmp_path / "bin",
                "HOME": tmp_path,
                "TMPDIR": tmp_path,
                "OPENAI_BASE_URL": provider.url,
                "OPENAI_API_KEY": "dummy",
            },
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert (run.returncode, run.stdout) == (0, "Delivered"), run.stderr
    assert len(provider.requests) == 3
