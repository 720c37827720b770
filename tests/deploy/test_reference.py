"""The reference pages name every setting and metric that the binary has."""

import re
import subprocess

import pytest

from proxy import BINARY, ROOT, get, steadfast


@pytest.mark.parametrize(
    "table", ["", "routes.openai", "retry", "backoff", "timeouts", "stream", "breaker", "cache"]
)
def test_every_setting_is_documented(tmp_path, table):
    config = tmp_path / "steadfast.toml"
    config.write_text(f"{table}.qqq = 1".lstrip("."))
    refusal = subprocess.run([BINARY, "check", "-c", config], capture_output=True, text=True).stderr
    keys = refusal.split("use one of: ")[1].strip().split(", ")
    page = (ROOT / "docs/configuration.md").read_text()
    quoted = " ".join(re.findall(r"`(.+?)`", page))
    assert set(keys) - set(re.findall(r"\w+", quoted)) == set()


def test_the_metrics_page_lists_exactly_the_metrics():
    with steadfast("http://127.0.0.1:1") as proxy:
        served = re.findall(r"^# TYPE steadfast_(\w+)", get(f"{proxy.url}/metrics"), re.MULTILINE)
    listed = re.findall(r"^\| `(\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(served)
