"""The status page in Chromium, against the real binary."""

import re
import subprocess
from urllib.request import Request

import pytest
from playwright.sync_api import expect
from scene import SECRET, Scene

from provider import spawn, wait_until
from proxy import BINARY, get, service

# The lowest WCAG contrast of any text, over the backgrounds that lie behind it.
LOWEST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (color) => {
    canvas.fillStyle = color;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    if (element !== document.body) behind(element.parentElement);
    return luminance(getComputedStyle(element).backgroundColor);
  };
  const texts = [...document.querySelectorAll("header *, main *")]
    .filter((element) => element.firstChild?.nodeValue?.trim());
  return Math.min(...texts.map((element) => {
    const [back, front] = [behind(element), luminance(getComputedStyle(element).color)];
    return Math.max(back / front, front / back);
  }));
}"""
OVERFLOWING = """() => [...document.querySelectorAll("html, header, main *")]
  .filter((element) => element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1)
  .map((element) => element.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def busy():
    with Scene() as scene:
        scene.busy_day()
        yield scene


def tile(page, title):
    return page.locator("#totals > div", has_text=title).locator(".figure")


def session(page, name):
    return page.locator(".session", has_text=name)


def test_it_shows_what_was_hidden_what_waits_and_why_the_cache_missed(visit, busy):
    page = visit(busy.url)
    expect(page.locator("#health")).to_have_text("main is down")
    expect(tile(page, "Recovered")).to_have_text("4")
    expect(page.locator("[data-route=main]")).to_contain_text(re.compile("breaker open.*1 waiting"))

    expect(session(page, "nightly-evals").locator(".badge").first).to_have_text("waiting")
    expect(session(page, "nightly-evals")).to_contain_text("provider overloaded, next try in")
    expect(session(page, "migrate-db")).to_contain_text(
        "The same call gave the same result 4 times"
    )
    worker = session(page, "fix-login")
    expect(worker).to_contain_text(re.compile(r"implementingIteration \d+ · 17 reads"))
    expect(worker).to_contain_text(re.compile(r"system prompt changed near byte 2048 · cost \d"))
    expect(worker).to_contain_text(re.compile(r"Turns17Retries3.*Cache hits\d\d%"))

    expect(page.locator(".course").first).to_contain_text("provider overloaded, next try in")
    moved = page.locator(".course", has_text="kimi → openrouter")
    expect(moved).to_contain_text(re.compile("2 failures hidden.*503 overloaded ×2"))
    expect(moved.locator(".failed")).to_have_count(2)
    expect(moved.locator(".answered")).to_have_count(1)
    assert SECRET not in page.content()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [320, 700, 1280])
def test_it_is_readable_in_both_schemes_at_any_width(visit, busy, scheme, width):
    page = visit(busy.url, color_scheme=scheme, viewport={"width": width, "height": 700})
    expect(page.locator(".session")).to_have_count(3)
    expect(page.locator(".day")).to_have_count(14)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", background)[0]) < 128) == (scheme == "dark")
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert page.evaluate(OVERFLOWING) == []


def test_cancel_halts_a_session_that_began_after_the_page_loaded(visit, scene):
    page = visit(scene.url)
    expect(page.locator("#sessions")).to_contain_text("No conversations yet")
    bystander, agent = scene.agent("bystander").steps(1), scene.agent("runaway")
    scene.hang(agent)
    page.get_by_role("button", name="Cancel runaway").click()
    expect(page.locator("#notice")).to_contain_text("halted 1 call")
    expect(session(page, "runaway")).to_contain_text("refused until its user speaks again")
    assert wait_until(lambda: agent.statuses) == [400]
    assert agent.steps(1).statuses == [400, 400]
    assert bystander.steps(1).statuses == [200, 200]


def test_a_copied_base_url_works(visit, scene):
    page = visit(scene.url)
    page.get_by_role("button", name="Copy the base URL of kimi").click()
    expect(page.locator("#notice")).to_contain_text("Copied")
    base = page.evaluate("navigator.clipboard.readText()")
    assert base == f"{scene.url}/kimi/v1"
    get(Request(f"{base}/chat/completions", b'{"model":"m","tools":[],"messages":[]}'))
    assert len(scene.kimi.requests) == 1


def test_a_refresh_keeps_the_focus_and_long_lists_open(visit, scene):
    agents = [scene.agent(f"agent-{number}").steps(1) for number in range(8)]
    page = visit(scene.url)
    expect(page.locator(".session")).to_have_count(6)
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.get_by_role("button", name="Show fewer")).to_be_focused()
    button = page.get_by_role("button", name="Cancel agent-0")
    button.focus()
    agents[0].step()
    expect(session(page, "agent-0")).to_contain_text("Turns2")
    expect(page.locator(".session")).to_have_count(8)
    expect(button).to_be_focused()


def test_names_stay_text(visit, scene):
    markup = "<img src=x onerror=alert(1)>" + "w" * 100
    scene.agent(markup, model=markup, client=markup).step()
    page = visit(scene.url, viewport={"width": 320, "height": 700})
    expect(page.locator(".session strong")).to_have_text(markup[:64] + "…")
    assert page.locator("img").count() == 0
    assert page.evaluate(OVERFLOWING) == []


def test_it_says_when_the_proxy_has_gone(visit):
    with Scene() as scene:
        page = visit(scene.url)
        expect(page.locator("#health")).to_have_text("Live")
    expect(page.locator("#health")).to_have_text("The proxy does not answer")


def test_it_takes_the_access_token_as_a_password(visit):
    token = "open-sesame-0123"
    guarded = ["/usr/bin/env", "STEADFAST_ACCESS_TOKEN_ENV=TOKEN", f"TOKEN={token}", BINARY]
    with service(
        lambda port: [*guarded, "serve", "--listen", f"127.0.0.1:{port}"], "/healthz"
    ) as proxy:
        with pytest.raises(OSError, match="401"):
            get(proxy.url)
        page = visit(proxy.url.replace("//", f"//anyone:{token}@"))
        expect(page.locator("#health")).to_have_text("Live")
        assert token not in page.content()


def test_a_refusal_is_not_taken_for_a_proxy_that_is_down(visit, scene):
    page = visit(scene.url)
    page.route("**/steadfast/status*", lambda route: route.fulfill(status=401))
    expect(page.locator("#health")).to_contain_text("wants its access token")


def test_the_empty_page_says_how_to_point_a_client(visit, scene):
    page = visit(scene.url, viewport={"width": 320, "height": 700})
    for variable, path in [("OPENAI", "openai/v1"), ("ANTHROPIC", "anthropic")]:
        page.get_by_role("button", name=f"Copy {variable}_BASE_URL").click()
        line = f"export {variable}_BASE_URL={scene.url}/{path}"
        expect(page.locator("#notice")).to_have_text(f"Copied {line}")
    expect(tile(page, "Cost today")).to_have_text("$0.00")
    assert page.evaluate(OVERFLOWING) == []


@pytest.mark.parametrize(
    "route,expected",
    [
        ("moonshot", {"OPENAI": "v1", "ANTHROPIC": "moonshot"}),
        ("openai", {"OPENAI": "v1"}),
    ],
)
def test_the_empty_page_offers_only_the_default_route(visit, route, expected):
    with Scene(f'default_route = "{route}"') as scene:
        lines = [f"export {name}_BASE_URL={scene.url}/{path}" for name, path in expected.items()]
        expect(visit(scene.url).locator(".welcome code")).to_have_text(lines)


def test_the_owners_link_opens_the_page_for_an_unidentified_browser(visit, scene):
    scene.agent("mine").steps(1)
    command = [BINARY, "status", "--page", "--listen", scene.url.removeprefix("http://")]
    link = subprocess.check_output(command, env={"XDG_STATE_HOME": scene.home}, text=True).strip()
    page = visit(link, extra_http_headers={"x-forwarded-for": "192.0.2.1"})
    expect(page.locator("#health")).to_have_text("Live")
    expect(session(page, "mine")).to_be_visible()


def test_names_in_any_script_show_as_sent_and_are_found_by_keyboard(visit, scene):
    scene.openrouter.delay = 0
    names = ["修复登录：用户认证（第二阶段）", "Fix — 👩‍💻 Ünïcode", "تسجيل الدخول"]  # noqa: RUF001
    for name in names + [f"agent-{number}" for number in range(210)]:
        agent = scene.agent(name, route="openrouter")
        agent.messages[0]["content"] = "rules"
        agent.step()
    page = visit(scene.url)
    expect(page.locator("#sessions-count")).to_contain_text("6 of 213")
    for name, typed in zip(names, ["用户认证", "üNÏ fix", "الدخول"], strict=True):
        page.keyboard.press("/")
        page.keyboard.type(typed)
        expect(page.locator(".session strong")).to_have_text([name])
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text(f"Cancelled {names[2]}")
    expect(page.get_by_role("button", name=f"Cancel {names[2]}")).to_be_focused()
    page.get_by_role("searchbox").fill("nobody")
    expect(page.locator("#sessions")).to_have_text("No session matches.")


def cancelled(scene):
    return [it["name"] for it in scene.status()["sessions"] if it["state"] == "cancelled"]


def miss_cache(agent):
    """Gives the agent's row one more line."""
    agent.messages[0]["content"] = "It is later. " + agent.messages[0]["content"]
    agent.step()


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("width", [390, 1280])
def test_cancel_stops_only_the_session_under_the_pointer_whatever_the_others_do(
    visit, scene, width
):
    agents = [scene.agent(f"agent-{number}").steps(1) for number in range(9)]
    page = visit(scene.url, viewport={"width": width, "height": 2000})
    button = page.get_by_role("button", name="Cancel agent-4")
    order = page.locator(".session strong").all_inner_texts
    button.hover()
    aim, before = middle(button), order()
    for agent in agents[5:] + agents[:4] + agents[5:]:
        miss_cache(agent)
    scene.hang(scene.agent("newcomer"))
    with pytest.raises(OSError, match="404"):
        get(Request(f"{scene.url}/mistyped/v1/chat/completions", b"{}"))
    expect(page.locator(".course", has_text="404")).to_be_attached()
    assert middle(button) == aim and order()[:6] == before and "newcomer" in order()
    page.mouse.dblclick(*aim)
    expect(session(page, "agent-4")).to_contain_text("cancelled")
    page.mouse.click(*aim)
    assert cancelled(scene) == ["agent-4"]


def test_a_tap_that_was_aimed_at_a_row_which_has_just_moved_cancels_nothing(visit, scene):
    agents = [scene.agent(f"agent-{number}").steps(1) for number in range(3)]
    page = visit(scene.url, has_touch=True, viewport={"width": 1280, "height": 1000})
    button = page.get_by_role("button", name="Cancel agent-1")
    aim = middle(page.get_by_role("button", name="Cancel agent-0"))
    # Time stands still for the page, though it goes on refreshing.
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    for _ in range(3):
        miss_cache(agents[2])
    expect(session(page, "agent-2")).to_contain_text("3 misses")
    assert abs(middle(button)[1] - aim[1]) < 40
    button.tap()
    expect(page.locator("#notice")).to_contain_text("nothing was cancelled")
    assert cancelled(scene) == []


def test_failures_that_reached_a_client_outlast_hidden_ones(visit):
    with Scene(
        'max_body = "64KiB"\nroutes.kimi.backoff = { initial = "1ms", max = "1ms" }'
    ) as scene:
        scene.kimi.delay, scene.main.faults = 0, [404]
        scene.agent("unlucky", route="main").step()
        scene.agent("huge").step("x" * 200)
        scene.agent("lost", route="kmi").step()
        for number in range(70):
            scene.kimi.faults = ["reset"]
            scene.agent(f"lucky-{number}").step()
        page = visit(scene.url)
        expect(page.locator(".course")).to_have_count(6)
        expect(page.locator(".course .error")).to_contain_text(["404: no route", "413: ", "404: "])
        expect(page.locator(".course", has_text="unlucky")).to_contain_text("failed")


def test_the_figures_are_right_during_an_outage(visit, scene):
    patient, hasty = (scene.agent(name, route="main").steps(1) for name in ("patient", "hasty"))
    scene.main.faults = [503] * 100
    spawn(patient.step)
    wait_until(lambda: any(route["parked"] for route in scene.status()["routes"]))
    page = visit(scene.url)
    expect(session(page, "patient").locator(".badge").first).to_have_text("waiting")
    expect(tile(page, "Time waited")).to_have_text(re.compile(r"^([2-9]|\d\d).* s"))
    hasty.timeout = 1
    hasty.step()
    expect(page.locator(".course", has_text="hasty")).to_contain_text("client gave up")
    expect(page.locator("#totals")).to_contain_text("1 client gave up")


def test_the_chart_has_a_bar_for_each_day_and_an_unknown_cost_is_not_zero(visit, scene):
    scene.past(4, None, 0, 2)
    scene.agent("today", model="unheard-of").step()
    page = visit(scene.url)
    expect(page.locator(".day .value")).to_have_text(["$2.00", "unknown", "$4.00", "unknown"])
    expect(tile(page, "Cost today")).to_have_text("unknown")
    expect(page.locator("#spending")).to_contain_text("No price for k2, unheard-of.")
    two, _, four, _ = (bar.bounding_box()["height"] for bar in page.locator(".bar").all())
    assert four / two == pytest.approx(2, abs=0.1)
    page.locator(".day", has_text="$4.00").press("Enter")
    expect(page.locator(".day-facts")).to_contain_text("Cost$4.00Calls400")
    page.get_by_role("button", name="Tokens").click()
    expect(page.locator(".day .value").first).to_have_text("1.8M")


def test_cache_misses_of_unknown_cost_do_not_read_as_free(visit, scene):
    scene.kimi.reports_usage = False
    agent = scene.agent("uncounted").steps(1)
    for _ in range(3):
        miss_cache(agent)
    row = session(visit(scene.url), "uncounted")
    expect(row).to_contain_text("3 misses of unknown cost")
    expect(row).not_to_contain_text(re.compile(r"\b0 tokens|out0 /"))


def test_a_route_shows_its_keys_and_its_link(visit, scene):
    status = scene.status()
    route = next(route for route in status["routes"] if route["name"] == "main")
    route["keys"] = [{"variable": "KEY_A", "resting": "rate_limit", "rest_seconds": 31.5}]
    route["link"] = {"far_end": "far:8485", "is_down": True, "resumes": 3, "bytes_saved": 2_100_000}
    page = visit(scene.url, viewport={"width": 320, "height": 700})
    page.route("**/steadfast/status*", lambda request: request.fulfill(json=status))
    row = page.locator("[data-route=main]")
    expect(row).to_contain_text("KEY_A rests for 32 s: rate limit")
    expect(row).to_contain_text(re.compile("via far:8485.*link down3 resumes · 2.1M bytes saved"))
    assert page.evaluate(OVERFLOWING) == []
