"""The llama.cpp server and the models that scripts/setup-llama installs."""

from itertools import groupby

from proxy import PEERS_DIR, service


def llama_server(model="smol", slot_count=1):
    def command(port):
        flags = (
            f"--host 127.0.0.1 --port {port} -c 8192 -t 1 -np {slot_count} -ub 31 --seed 1".split()
        )
        return [PEERS_DIR / "llama/bin/llama-server", "-m", PEERS_DIR / f"{model}.gguf", *flags]

    return service(command, "/health")


def read_events(response):
    """Yields each server-sent event of `response`, with its blank line."""
    groups = groupby(response, key=bytes.isspace)
    return (b"".join(lines) + b"\n" for is_blank, lines in groups if not is_blank)
