"""The compose file, the image and the service files, as far as that goes with no Docker engine."""

import json
import os
import plistlib
import re
import subprocess
from pathlib import Path
from urllib.request import Request

import pytest

from proxy import BINARY, ROOT, get, service


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_compose_publishes_on_loopback_only(services):
    assert {port["host_ip"] for one in services.values() for port in one["ports"]} == {"127.0.0.1"}


def test_compose_mounts_exist(services):
    volumes = [volume for one in services.values() for volume in one.get("volumes", [])]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources and all(source.is_dir() for source in sources)


def test_the_sidecar_is_healthy_and_answers_to_its_name(services):
    listen = re.search(r"STEADFAST_LISTEN=(.+):8484", (ROOT / "Dockerfile").read_text())[1]

    def in_image(port, subcommand="serve"):
        settings = services["steadfast"]["environment"] | {"STEADFAST_LISTEN": f"{listen}:{port}"}
        return ["env", *(f"{k}={v}" for k, v in settings.items()), BINARY, subcommand]

    with service(in_image, "/healthz") as proxy:
        assert subprocess.call(in_image(proxy.port, "health")) == 0
        by_name = Request(f"{proxy.url}/metrics", headers={"host": "steadfast:8484"})
        assert "ollama" in get(by_name)
    assert subprocess.call(in_image(proxy.port, "health")) != 0


def test_systemd_accepts_the_unit(tmp_path):
    environment = os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = ["systemd-analyze", "--user", "verify", ROOT / "config/systemd/steadfast.service"]
    verdict = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert verdict.returncode == 0 and "steadfast.service" not in verdict.stderr, verdict.stderr


@pytest.mark.parametrize("folder", [".local/bin", ".cargo/bin"])
def test_the_service_files_find_the_binary(tmp_path, folder):
    installed = tmp_path / folder / "steadfast"
    for made in [installed.parent, tmp_path / "Library/Logs"]:
        made.mkdir(parents=True)
    installed.write_text('#!/bin/sh\necho "$1" >>"$HOME/started"')
    installed.chmod(0o755)
    home = {"HOME": str(tmp_path)}

    unit = (ROOT / "config/systemd/steadfast.service").read_text().replace("%h", str(tmp_path))
    path, command = re.search(r"Environment=PATH=(.+)\nExecStart=(.+)", unit).groups()
    subprocess.run(command.split(), env=home | {"PATH": path}, check=True)
    agent = plistlib.loads((ROOT / "config/launchd/local.steadfast.plist").read_bytes())
    subprocess.run(agent["ProgramArguments"], env=home, check=True)
    assert (tmp_path / "started").read_text() == "serve\nserve\n"
