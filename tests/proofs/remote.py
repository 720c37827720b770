"""Real agents meet one outage each, through both ends of the link, with real loss and delay."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from clients import AGENTS
from hosts import Host, Link
from provider import wait_until
from proxy import BINARY, PEERS_DIR, Service, metric
from side_by_side import judge
from task import Task

RUNS = PEERS_DIR / "runs"
FAULTS = ["blackout", "starting in a blackout", "suspended near end", "changed address"]
# The agent stays awake here, so this is shorter than its own patience.
SUSPENDED_SECONDS = 120
# Two turns of a hundred tokens.
IDEAL_REQUESTS, IDEAL_TOKENS = 2, 200
NEAR = Service(8484)
starting = threading.Semaphore(2)


class LossyLink(Link):
    """Two tap devices joined by VDE: 40 to 60 ms each way, and 2% of packets lost."""

    def __init__(self, folder: Path, programs: ExitStack) -> None:
        self.near, self.far = Host(), Host()
        self._programs, self._folder, self._subnet = programs, folder, "10.0.0"
        self._timers = []
        self.far_address = f"{self._subnet}.1"
        hub = programs.enter_context(tempfile.TemporaryDirectory())
        self.start(self.near, "hub", ["vde_switch", "--hub", "--tap", "wire", "--sock", hub])
        wait_until(Path(hub, "ctl").exists)
        faults = ["-d", "50+10", "-l", "2"]
        self.start(self.far, "wire", ["wirefilter", "-v", f"{hub}:tap://wire", *faults])
        for host in (self.near, self.far):
            host.shell("until ip link | grep -q wire; do sleep 0.1; done")
        self.far.shell(f"ip address add {self.far_address}/24 dev wire; ip link set wire up")
        self.connect()

    def start(self, host: Host, name: str, command: list, **variables: str) -> subprocess.Popen:
        """Its output goes to the file `name`. VDE's programs stop if their input ends."""
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._folder), **variables}
        with (self._folder / name).open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            process = host.do(
                lambda: subprocess.Popen(command, env=environment, **streams)
            ).result()
        self._programs.enter_context(process)
        self._programs.callback(process.kill)
        return process


class Outage(Task):
    """The fault strikes in the first turn's reasoning, and the provider stays healthy."""

    def __init__(self, name: str, fault: str, link: LossyLink, blackout: int) -> None:
        self.fault, self.blackout = fault, blackout
        self.near_end: subprocess.Popen | None = None
        super().__init__(AGENTS[name], "none" if "starting" in fault else "blackout", link)

    def _strike(self, _: str) -> bool:
        if self.fault == "changed address":
            self._link.change_address()
            return True
        self._link.lose_packets()
        if self.fault == "suspended near end":
            self._signal(signal.SIGSTOP)
            self._link.later(SUSPENDED_SECONDS, self._wake_elsewhere)
        else:
            self._link.later(self.blackout, self._link.stop_losing)
        return True

    def _wake_elsewhere(self) -> None:
        self._link.change_address()
        self._link.stop_losing()
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        assert self.near_end
        self.near_end.send_signal(number)


def start_ends(link: LossyLink, task: Outage, folder: Path) -> None:
    """Both on their defaults. Only the far end knows where the provider is."""
    listen = f"{link.far_address}:8485"
    remote = [BINARY, "remote", "--listen", listen]
    link.start(link.far, "far", remote, STEADFAST_ROUTES__MAIN__URL=task.url)

    def printed() -> list[str]:
        return [
            line for line in (folder / "far").read_text().split() if line.endswith(f"@{listen}")
        ]

    via = wait_until(printed)[0]
    serve = [BINARY, "serve", "--upstream", "main"]
    task.near_end = link.start(link.near, "near", serve, STEADFAST_ROUTES__MAIN__VIA=via)
    wait_until(lambda: "listening" in (folder / "near").read_text())


def run(name: str, fault: str, blackout: int) -> tuple[str, bool]:
    folder = RUNS / f"{name}-{fault}-remote".replace(" ", "-")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "work").mkdir(parents=True)
    (folder / "work/ledger").touch()
    with ExitStack() as programs:
        link = programs.enter_context(LossyLink(folder, programs))
        task = programs.enter_context(
            link.far.do(lambda: Outage(name, fault, link, blackout)).result()
        )
        start_ends(link, task, folder)
        with starting:
            if "starting" in fault:
                task._strike(fault)
            started = time.monotonic()
            using = link.near.do(lambda: AGENTS[name].run(NEAR.url, folder / "work"))
            while not (task.began or using.done()) and time.monotonic() < started + 20:
                time.sleep(0.1)
        outcome = judge(task, folder / "work", using.result())
        seconds = time.monotonic() - started
        resumes = link.near.do(lambda: metric(NEAR, "steadfast_link_resumes_total")).result()
    requests = sum(bool(body.get("tools")) for body in task.requests)
    is_ideal = (outcome, requests, task.tokens) == ("done", IDEAL_REQUESTS, IDEAL_TOKENS)
    cells = [name, fault, outcome, requests, task.tokens, f"{resumes:.0f}", f"{seconds:.0f}"]
    row = f"| {' | '.join(map(str, cells))} |" + ("" if is_ideal else " **FAILED**")
    print(row, file=sys.stderr, flush=True)
    return row, is_ideal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--clients", nargs="+", choices=AGENTS, default=["opencode", "codex", "claude"]
    )
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--blackout", type=int, default=600, help="its length in seconds")
    chosen = parser.parse_args()
    cases = [
        (name, fault, chosen.blackout) for fault, name in product(chosen.faults, chosen.clients)
    ]
    with ThreadPoolExecutor(len(cases)) as pool:
        rows = list(pool.map(lambda case: run(*case), cases))
    print(f"The ideal is {IDEAL_REQUESTS} requests and {IDEAL_TOKENS} tokens.\n")
    print(f"| Agent | Fault | Outcome | Requests | Tokens | Resumes | Seconds |\n|{'---|' * 7}")
    print(*(row for row, _ in rows), sep="\n")
    passed = sum(is_ideal for _, is_ideal in rows)
    print(f"\nThe logs are under {RUNS}\n{passed} passed, {len(rows) - passed} failed")
    sys.exit(passed < len(rows))


if __name__ == "__main__":
    main()
