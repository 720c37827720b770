"""What `steadfast run` writes to a terminal whose screen belongs to its program."""

import os
import pty
import re
import select
import subprocess
import sys

from provider import PATIENCE, Provider, error_reply
from proxy import BINARY

FULL_SCREEN = """
import os, socket, sys, tty
from urllib.parse import urlsplit
tty.setraw(0)
os.write(1, b"<screen>")
url = urlsplit(os.environ["OPENAI_BASE_URL"])
call = socket.create_connection((url.hostname, url.port))
call.sendall(f"POST {url.path}/chat/completions HTTP/1.1\\r\\n".encode())
call.sendall(b"content-length: 2\\r\\n\\r\\n{}")
os.read(0, 1)
os.write(1, b"</screen>")
"""
# Setting, saving and restoring the title, and a notification.
UNSEEN = re.compile(r"\x1b\][29];[^\x00-\x1f]*\x07|\x1b\[2[23];2t")


def test_a_long_wait_is_announced_without_a_mark_on_the_screen(tmp_path):
    config = tmp_path / "steadfast.toml"
    config.write_text('backoff = { initial = "100s", max = "100s", jitter = 0 }')
    terminal, program_end = pty.openpty()
    shown = ""

    def read_until(words):
        nonlocal shown
        while words not in shown:
            assert select.select([terminal], [], [], PATIENCE)[0], shown
            shown += os.read(terminal, 4096).decode()

    with Provider(lambda _: error_reply(503)) as provider:
        command = [BINARY, "run", "--config", config, "--", sys.executable, "-c", FULL_SCREEN]
        variables = {"OPENAI_BASE_URL": provider.url, "TMPDIR": tmp_path}
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], program_end)
        with subprocess.Popen(command, env=variables, **ends) as run:
            try:
                read_until("\x1b]9;steadfast: provider overloaded, next try in ")
            finally:
                os.write(terminal, b"q")
            read_until("1 call")
        assert run.returncode == 0
    assert "\x1b[22;2t\x1b]2;provider overloaded, next try in " in shown
    assert shown.count("\x1b[22;2t") == shown.count("\x1b[23;2t")
    assert "<screen></screen>" in UNSEEN.sub("", shown)
