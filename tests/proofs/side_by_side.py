"""Each client meets each fault alone, direct and through a fresh proxy. Marks where we lose."""

import argparse
import json
import re
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

from clients import AGENTS, CLIENTS, PROMPT, SDKS
from hosts import Link
from networks import FILES, SETUPS, set_up_network
from proxy import BINARY, PEERS_DIR, get, steadfast
from task import LIMITS, MOMENTS, Task

RUNS = PEERS_DIR / "runs"
# The slowest first, so that their waits overlap with everything else.
FAULTS = ["hang", "changed address", "slow upload", "blackout", "starting offline", *LIMITS]
FAULTS += [fault for fault in MOMENTS if fault not in FAULTS] + [*SETUPS, "none"]
# From best to worst. "bypassed" is a task that was done under `run` with no call through the proxy.
OUTCOMES = ["done", "bypassed", "error", "hung", "wrong"]
# How many copies of the client do the task at once, if not one.
COPY_COUNTS = {"403 past the limit": 3}
OFFLINE_SECONDS = 45
# The padding of the prompt, and the bytes a second that the link takes.
SLOW_UPLOAD = {"agent": (60_000, 3_000), "sdk": (2_000_000, 50_000)}
# Starting a program takes the processor, and would slow the runs beside it.
LONGEST_START = {"agent": 15, "sdk": 1}
starting = threading.Semaphore(2)


@dataclass
class Run:
    outcome: str
    seconds: float
    tokens: int

    def __str__(self):
        return f"{self.outcome} {self.seconds:.0f} s {self.tokens}"

    def is_worse_than(self, direct):
        if self.outcome != direct.outcome:
            return OUTCOMES.index(self.outcome) > OUTCOMES.index(direct.outcome)
        return self.seconds > 1.2 * direct.seconds + 3 or self.tokens > 1.1 * direct.tokens + 5


def folder_of(name, fault, arm):
    return RUNS / re.sub(r"\W+", "-", f"{name}-{fault}-{arm}")


def judge(task, folder, ended_well):
    if task.saw_broken_history:
        return "wrong"
    if not ended_well:
        return "hung" if ended_well is None else "error"
    has_run_once = (folder / "ledger").read_text() == "written\n"
    has_answer = task.has_answer_in(folder.with_name("log").read_text())
    return "done" if has_run_once and has_answer else "wrong"


def judge_network(network, outcome, log, arm):
    if network.has_leaked:
        return "wrong"
    is_proxied = re.search(r"steadfast: \d+ calls?:", log)
    return "bypassed" if outcome == "done" and arm == "proxy" and not is_proxied else outcome


def run(name, fault, arm, limit):
    client, kind = CLIENTS[name], "agent" if name in AGENTS else "sdk"
    root = folder_of(name, fault, arm)
    shutil.rmtree(root, ignore_errors=True)
    folders = [root / str(index) / "work" for index in range(COPY_COUNTS.get(fault, 1))]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "ledger").touch()
    prompt, network = PROMPT, None

    def use(url):
        if network:
            # `run` is what finds a client's own network settings.
            network.environment.prefix += [BINARY, "run", "--"] if arm == "proxy" else []
            network.environment.variables["TMPDIR"] = root
            return [
                client.run(network.url, folders[0], prompt, network.environment)
            ], time.monotonic()
        with steadfast(url) if arm == "proxy" else nullcontext() as proxy:
            base_url = proxy.url if proxy else url
            with ThreadPoolExecutor(len(folders)) as copies:
                # Python waits for a pool's threads at exit, and a single client may hang by design.
                apply = copies.map if len(folders) > 1 else map
                results = list(apply(lambda it: client.run(base_url, it, prompt), folders))
            ended = time.monotonic()
            if proxy:
                (root / "status").write_text(get(f"{proxy.url}/steadfast/status"))
            return results, ended

    with ExitStack() as stack:
        link = stack.enter_context(Link())
        task = stack.enter_context(link.far.do(lambda: Task(client, fault, link)).result())
        if fault in SETUPS:
            network = stack.enter_context(set_up_network(fault, name, link, task, root))
        with starting:
            started = time.monotonic()
            if fault == "starting offline":
                link.disconnect()
                link.later(OFFLINE_SECONDS, link.connect)
            elif fault == "slow upload":
                padding, rate = SLOW_UPLOAD[kind]
                prompt += " Please." * (padding // 8)
                link.slow_uploads(rate)
            using = link.near.do(lambda: use(task.url))
            latest = started + LONGEST_START["agent" if network else kind]
            while not (task.began or using.done()) and time.monotonic() < latest:
                time.sleep(0.1)
        try:
            results, ended = using.result(limit)
        except TimeoutError:
            results, ended = [None] * len(folders), time.monotonic()
        # How long a client takes to start is left out, unless the fault is already there.
        began = None if fault in ("starting offline", "slow upload") else task.began
        outcome = max(map(partial(judge, task), folders, results), key=OUTCOMES.index)
        if network:
            began = network.first_query_at or began
            outcome = judge_network(network, outcome, folders[0].with_name("log").read_text(), arm)
        result = Run(outcome, ended - (began or started), task.tokens)
    (root / "result.json").write_text(json.dumps(asdict(result)))
    print(f"{name}, {fault}, {arm}: {result}", file=sys.stderr, flush=True)


def is_applicable(name, fault):
    return fault != "proxy in a file" or name in FILES


def cell(name, fault):
    paths = (folder_of(name, fault, arm) / "result.json" for arm in ("direct", "proxy"))
    direct, proxy = (Run(**json.loads(path.read_text())) for path in paths)
    # A client that cannot do the task at all would be no worse for any proxy.
    is_marked = proxy.is_worse_than(direct) or (fault == "none" and direct.outcome != "done")
    return f"{direct} → {proxy}" + (" **WORSE**" if is_marked else ""), is_marked


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    groups = {"agents": [*AGENTS], "sdks": [*SDKS]}
    parser.add_argument("--clients", nargs="+", choices=[*groups, *CLIENTS], default=[*groups])
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--keep-direct", action="store_true", help="reuse the last direct runs")
    # Past the 300 s after which agents try again.
    parser.add_argument("--limit", type=int, default=420, help="seconds until a client has hung")
    parser.add_argument("--jobs", type=int, default=48)
    chosen = parser.parse_args()
    clients = [name for given in chosen.clients for name in groups.get(given, [given])]
    arms = ["proxy"] if chosen.keep_direct else ["direct", "proxy"]

    cases = [(name, fault, arm) for fault, name, arm in product(chosen.faults, clients, arms)]
    cases = [case for case in cases if is_applicable(*case[:2])]
    with ThreadPoolExecutor(chosen.jobs) as pool:
        list(pool.map(lambda case: run(*case, chosen.limit), cases))

    cells = {case: cell(*case) for case in product(clients, chosen.faults) if is_applicable(*case)}
    print("Each cell is direct → proxy: the outcome, the time and the tokens generated.\n")
    print(f"| | {' | '.join(chosen.faults)} |\n|{'---|' * (len(chosen.faults) + 1)}")
    for name in clients:
        texts = (cells.get((name, fault), [""])[0] for fault in chosen.faults)
        print(f"| {name} | {' | '.join(texts)} |")
    marked = sum(is_marked for _, is_marked in cells.values())
    print(f"\nThe clients' output is under {RUNS}\n{len(cells) - marked} passed, {marked} failed")
    sys.exit(marked > 0)


if __name__ == "__main__":
    main()
