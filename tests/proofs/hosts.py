"""Two hosts in network namespaces of their own, joined by a link that can go wrong."""

import ctypes
import itertools
import os
import signal
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

CLONE_NEWNET = 0x40000000
_subnets = itertools.count(1)


class Host:
    """A thread in its own namespace, where its sockets, threads and programs are too."""

    def __init__(self):
        self._jobs = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()
        self.thread_id = self.do(self._move_out).result()
        self.shell("ip link set lo up")

    def _work(self):
        while job := self._jobs.get():
            done, work = job
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

    @staticmethod
    def _move_out():
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return threading.get_native_id()

    def do(self, work):
        """Queues `work` for this host, and returns its future."""
        done = Future()
        self._jobs.put((done, work))
        return done

    def shell(self, script):
        """Runs at once, even while the host's thread is busy."""
        namespace = f"--net=/proc/{os.getpid()}/task/{self.thread_id}/ns/net"
        subprocess.run(["nsenter", namespace, "sh", "-ec", script], check=True)

    def close(self):
        """Ends the programs that this host's threads have started and are still waiting for."""
        namespace = os.readlink(f"/proc/self/task/{self.thread_id}/ns/net")
        for thread in Path("/proc/self/task").iterdir():
            # A thread, or a program, may have just ended.
            with suppress(FileNotFoundError, ProcessLookupError):
                if os.readlink(thread / "ns/net") == namespace:
                    for child in (thread / "children").read_text().split():
                        os.kill(int(child), signal.SIGTERM)
        self._jobs.put(None)


class Link:
    """`near` is the user's machine, and `far` the provider's."""

    def __init__(self):
        self.near, self.far = Host(), Host()
        self._subnet = "10.{}.{}".format(*divmod(next(_subnets), 256))
        self.far_address = f"{self._subnet}.1"
        self.near.shell(
            f"ip link add name wire type veth peer name wire netns {self.far.thread_id}"
        )
        self.far.shell(f"ip address add {self.far_address}/24 dev wire; ip link set wire up")
        self._timers = []
        self.connect()

    def later(self, seconds, change):
        self._timers.append(threading.Timer(seconds, change))
        self._timers[-1].start()

    def connect(self, number=2):
        self.near.shell(f"ip address add {self._subnet}.{number}/24 dev wire; ip link set wire up")

    def disconnect(self):
        self.near.shell("ip address flush dev wire")

    def change_address(self):
        self.disconnect()
        self.connect(3)

    def lose_packets(self):
        """They are dropped as they arrive, so that neither sender is told."""
        chain = "chain in { type filter hook input priority 0; iifname wire drop; }"
        for host in (self.near, self.far):
            host.shell(f"echo 'table inet loss {{ {chain}; }}' | nft -f -")

    def stop_losing(self):
        for host in (self.near, self.far):
            host.shell("nft delete table inet loss")

    def slow_uploads(self, bytes_a_second):
        limit = f"rate {bytes_a_second}bps burst 4k limit 16k"
        self.near.shell(f"tc qdisc replace dev wire root tbf {limit}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for timer in self._timers:
            timer.cancel()
        self.near.close()
        self.far.close()
