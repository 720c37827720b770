"""Slow, lossy and dead links between two hosts, met by curl direct and through a fresh proxy."""

import argparse
import json
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from hosts import Host, Link
from provider import Server, copy_stream, spawn
from proxy import steadfast

# The protocol, and the scheme of a proxy server on the user's own machine.
WAYS = {
    "HTTP/1.1": ("HTTP/1.1", None),
    "HTTP/2": ("HTTP/2", None),
    "HTTP/1.1 by SOCKS": ("HTTP/1.1", "socks5"),
    "HTTP/2 by CONNECT": ("HTTP/2", "http"),
}
WORDS = 20
LONGEST_RUN = 100


def blackout(link, _):
    link.lose_packets()
    link.later(40, link.stop_losing)


def same_address_again(link, _):
    link.disconnect()
    link.later(20, link.connect)


def forget_connection(link, port):
    rule = f"type filter hook input priority 0; tcp sport {port} drop; tcp dport {port} drop;"
    for host in (link.near, link.far):
        host.shell(f"echo 'table inet forgotten {{ chain in {{ {rule} }}; }}' | nft -f -")


def lose_three_in_ten(link, _):
    rule = "type filter hook input priority 0; iifname wire numgen random mod 10 < 3 drop;"
    for host in (link.near, link.far):
        host.shell(f"echo 'table inet loss {{ chain in {{ {rule} }}; }}' | nft -f -")
    link.later(55, link.stop_losing)


def start_offline(link):
    link.disconnect()
    link.later(45, link.connect)


@dataclass
class Scene:
    before: Callable = lambda link: None
    # Called a second after the request has come, with the port that it came from.
    during: Callable = lambda link, port: None
    is_stream: bool = False
    padding: int = 0
    reads_after: int = 0
    # The connection is dead, so the request must be sent again within this time.
    recovers_in: int | None = None


SCENES = {
    "blackout in a stream": Scene(during=blackout, is_stream=True),
    "blackout in a silence": Scene(during=blackout),
    "same address after 20 s": Scene(during=same_address_again, is_stream=True),
    "30% loss in a silence": Scene(during=lose_three_in_ten, reads_after=60),
    "changed address": Scene(during=lambda link, _: link.change_address(), recovers_in=30),
    "forgotten by a router": Scene(during=forget_connection, recovers_in=30),
    "read after 45 s": Scene(padding=400_000, reads_after=45),
    "2.5 MB at 50 KB/s": Scene(before=lambda link: link.slow_uploads(50_000), padding=2_500_000),
    "offline for 45 s": Scene(before=start_offline),
}


class Tunnel(Server):
    """A SOCKS5 and CONNECT proxy that leads to one place, and buffers a whole upload."""

    def __init__(self, target):
        self._target = target
        super().__init__()

    def _serve(self, connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        is_socks = connection.recv(4096)[0] == 5
        if is_socks:
            connection.sendall(b"\5\0")
            connection.recv(4096)
        with socket.create_connection(self._target) as onward:
            joined = struct.pack("!4BIH", 5, 0, 0, 1, 0, 0)
            connection.sendall(joined if is_socks else b"HTTP/1.1 200 OK\r\n\r\n")
            spawn(copy_stream, onward, connection, bytearray())
            copy_stream(connection, onward, bytearray())


@dataclass
class Run:
    is_whole: bool
    seconds: float
    # When each request reached the provider.
    requests: list[float]

    def __str__(self):
        outcome = "whole" if self.is_whole else "hung" if self.seconds >= LONGEST_RUN else "error"
        return f"{outcome} {self.seconds:.0f} s ×{len(self.requests)}"


def start_provider(link, protocol, folder):
    key, certificate = folder / "key.pem", folder / "ca.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=provider"
    make += f" -addext subjectAltName=IP:{link.far_address} -addext basicConstraints=CA:false"
    subprocess.run(
        [*make.split(), "-keyout", key, "-out", certificate], capture_output=True, check=True
    )
    script = Path(__file__).with_name("links_provider.mjs")
    command = ["node", script, link.far_address, protocol, key, certificate]
    provider = link.far.do(lambda: subprocess.Popen(command, stdout=subprocess.PIPE)).result()
    provider.stdout.readline()
    return provider.stdout, certificate


def run(scene, way, is_proxied):
    (protocol, scheme), requests = way, []

    def follow(lines):
        for line in lines:
            requests.append(time.monotonic())
            if len(requests) == 1:
                time.sleep(1)
                scene.during(link, int(line.split()[1]))

    def ask():
        with ExitStack() as stack:
            url, settings = f"https://{link.far_address}", f'ca_file = "{certificate}"'
            curl = ["curl", "-sS", "--cacert", certificate, "--max-time", str(LONGEST_RUN)]
            if scheme:
                port = stack.enter_context(Tunnel((link.far_address, 443))).port
                settings += f'\nroutes.main.proxy = "{scheme}://127.0.0.1:{port}"'
                curl += [] if is_proxied else ["--proxy", f"{scheme}://127.0.0.1:{port}"]
            if is_proxied:
                url = stack.enter_context(steadfast(url, settings)).url
            message = {"role": "user", "content": "x" * scene.padding}
            body = json.dumps({"model": "m", "stream": scene.is_stream, "messages": [message]})
            curl += ["--json", "@-", "-H", f"x-reads-after: {scene.reads_after}", "-H", "expect:"]
            curl += [f"{url}/v1/chat/completions"]
            scene.before(link)
            started = time.monotonic()
            done = subprocess.run(curl, input=body, capture_output=True, text=True, env={})
            is_whole = done.stdout.count("word ") == WORDS and '"stop"' in done.stdout
            return Run(is_whole, time.monotonic() - started, requests)

    with Link() as link, tempfile.TemporaryDirectory() as folder:
        lines, certificate = start_provider(link, protocol, Path(folder))
        spawn(follow, lines)
        return link.near.do(ask).result()


def wait_with_no_resolver(name):
    """How long a call waits on a host that has only loopback, with a deadline of 20 s."""

    def ask():
        settings = 'retry.deadline = "20s"\nbackoff = { initial = "10ms", max = "20ms" }'
        with steadfast(f"https://{name}", settings) as proxy:
            started = time.monotonic()
            subprocess.run(["curl", "-s", f"{proxy.url}/v1/models"], capture_output=True, env={})
            return time.monotonic() - started

    with closing(Host()) as host:
        return host.do(ask).result()


def is_right(scene, way, direct, proxied):
    if scene.recovers_in is None:
        is_as_fast = not direct.is_whole or proxied.seconds <= 1.1 * direct.seconds + 3
        return proxied.is_whole and len(proxied.requests) == 1 and is_as_fast
    if way == WAYS["HTTP/1.1 by SOCKS"]:
        # HTTP/1.1 has no ping, so only the proxy server could tell that its own link is dead.
        return proxied.is_whole or not direct.is_whole
    # The fault comes a second after the first request.
    return proxied.is_whole and proxied.requests[-1] - proxied.requests[0] - 1 <= scene.recovers_in


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=[*SCENES])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=[*WAYS])
    chosen = parser.parse_args()
    cases = list(product(chosen.scenes, chosen.ways, [False, True]))
    with ThreadPoolExecutor(len(cases) + 2) as pool:
        waits = pool.map(wait_with_no_resolver, ["provider.example", "provider.invalid"])
        runs = {}
        for scene, way, is_proxied in cases:
            runs[scene, way, is_proxied] = pool.submit(run, SCENES[scene], WAYS[way], is_proxied)
            # Starting them all at once would take the processor for seconds.
            time.sleep(0.3)

    print("Each cell is direct → proxy: the outcome, the time and the requests made.\n")
    print(f"| | {' | '.join(chosen.ways)} |\n|{'---|' * (len(chosen.ways) + 1)}")
    wrong = 0
    for scene in chosen.scenes:
        cells = []
        for way in chosen.ways:
            direct, proxied = (runs[scene, way, arm].result() for arm in (False, True))
            is_wrong = not is_right(SCENES[scene], WAYS[way], direct, proxied)
            cells.append(f"{direct} → {proxied}" + " **WRONG**" * is_wrong)
            wrong += is_wrong
        print(f"| {scene} | {' | '.join(cells)} |")
    offline, mistyped = waits
    print(f"\nWith no resolver a name gets {offline:.0f} s, an impossible one {mistyped:.0f} s.")
    wrong += not mistyped < 15 < offline
    print(f"\n{len(cases) // 2 + 1 - wrong} passed, {wrong} failed")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
