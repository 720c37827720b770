"""Takes docs/status.png. Run it with tests/peers on PYTHONPATH."""

import shutil

from playwright.sync_api import sync_playwright
from scene import Scene

from proxy import ROOT

with sync_playwright() as playwright, Scene() as scene:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1200, "height": 700}, device_scale_factor=1.5)
    scene.busy_day()
    page.goto(scene.url)
    page.wait_for_selector(".day:last-child .bar")
    page.screenshot(path=ROOT / "docs/status.png", full_page=True)
