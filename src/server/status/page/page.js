// Draws /steadfast/status once a second, and acts on clicks.

import { ended, routeList, welcome } from "./routes.js";
import { drawSessions, hasJustMoved, holdingStill } from "./sessions.js";
import { picked, spendingPanel } from "./spending.js";
import { timeline } from "./timeline.js";
import {
  BASE,
  badge,
  compact,
  duration,
  expanded,
  find,
  h,
  patch,
  percent,
  plural,
} from "./view.js";

/**
 * @typedef {import("./routes.js").Route} Route
 * @typedef {{kind: "progress" | "alert" | "hint", text: string, age_ms: number}} Notice
 * @typedef {{version: string, default_route: string | null, routes: Route[], refused: number,
 *   session_count: number, sessions: import("./sessions.js").Session[], timeline: import("./timeline.js").Course[],
 *   calls: (import("./view.js").Activity & {request: string})[], notices: Notice[]}} Status
 */

const REFRESH_MS = 1000;
/** The record is read from the disk, so that is done less often. */
const SPENDING_MS = 5000;
const PATIENCE_MS = 10000;
const TOAST_MS = 4000;
const NOTICE_MS = 15 * 60000;
const MOST_NOTICES = 3;

const searchBox = /** @type {HTMLInputElement} */ (find("#search"));
/** @type {import("./spending.js").Spending | null} */
let spending = null;
let toastTimer = 0;
/** Counts requests, so that a late answer does not replace a newer one. */
let [asked, answered] = [0, 0];

/** The proxy answered, but with an error. */
class Refusal extends Error {}

/** @param {Status} status */
function health({ routes, calls }) {
  const held = calls.filter((call) => call.doing !== "running").length;
  /** @param {Route["breaker"]} phase @param {string} tone @param {string} state */
  const warning = (phase, tone, state) => {
    const found = routes.filter((route) => route.breaker === phase);
    const subject = found.length === 1 ? `${found[0].name} is` : `${found.length} routes are`;
    return found.length > 0 && badge(tone, `${subject} ${state}`);
  };
  return (
    warning("open", "bad", "down") ||
    warning("half_open", "warn", "on trial") ||
    (held > 0 ? badge("warn", `${plural(held, "call")} held up`) : badge("good", "Live"))
  );
}

/** @param {Status} status */
function totals({ routes, refused }) {
  /** @param {(route: Route) => number} count */
  const sum = (count) => routes.reduce((total, route) => total + count(route), 0);
  /** @param {string} title @param {string} figure @param {string} note @param {string | false} [tone] */
  const tile = (title, figure, note, tone) =>
    h(
      "div",
      h("dt", title),
      h(tone ? `dd.figure.${tone}` : "dd.figure", figure),
      h("dd.quiet", note),
    );
  const recovered = sum((route) => route.requests.recovered);
  const failed = sum((route) => route.requests.failed) + refused;
  const givenUp = sum((route) => route.given_up);
  const today = spending?.days.at(-1);
  const retries = sum((route) => route.retries);
  const input = sum((route) => route.tokens.input);
  const cached = sum((route) => route.tokens.cached);
  return [
    tile(
      "Requests",
      compact(sum(ended) + refused),
      `${sum((route) => route.in_flight)} more in flight`,
    ),
    tile("Recovered", compact(recovered), "after hidden failures", recovered > 0 && "good"),
    tile(
      "Failed",
      compact(failed),
      givenUp > 0 ? `and ${plural(givenUp, "client")} gave up` : "errors that clients saw",
      failed + givenUp > 0 && "bad",
    ),
    tile(
      "Time waited",
      duration(sum((route) => route.waited_ms)),
      plural(retries, "retry", "retries"),
    ),
    tile(
      "Cache hit rate",
      input > 0 ? percent(cached / input) : "–",
      input > 0 ? `${compact(cached)} of ${plural(input, "token")}` : "no tokens reported",
    ),
    tile(
      "Cost today",
      today?.cost_text.replace(" + unknown", "+") ?? "–",
      today?.unpriced_calls
        ? `no price for ${plural(today.unpriced_calls, "call")}`
        : "in all your proxies",
    ),
  ];
}

/** @param {Notice[]} all */
const notices = (all) =>
  all
    .filter(({ kind, age_ms }) => kind !== "progress" && age_ms < NOTICE_MS)
    .sort((a, b) => a.age_ms - b.age_ms)
    .slice(0, MOST_NOTICES)
    .map(({ kind, text, age_ms }) =>
      h(
        "li",
        badge("warn", kind),
        h("span.text", text),
        h("span.quiet.end", `${duration(age_ms)} ago`),
      ),
    );

/** @param {string} path @param {string} method */
async function ask(path, method) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`${BASE}steadfast/${path}`, { method, signal });
  if (response.status === 401)
    throw new Refusal("The proxy wants its access token: reload this page");
  const body = await response.json();
  if (!response.ok) throw new Refusal(body.error.message);
  return body;
}

async function refresh() {
  const [number, search] = [++asked, searchBox.value.trim()];
  /** @type {Status | Error} */
  const status = await ask(`status?${new URLSearchParams({ search })}`, "GET").catch(
    (error) => error,
  );
  if (number < answered) return;
  answered = number;
  holdingStill(() => {
    find("main").classList.toggle("stale", status instanceof Error);
    if (!(status instanceof Error)) return draw(status, search);
    const problem = status instanceof Refusal ? status.message : "The proxy does not answer";
    patch(find("#health"), [badge("bad", problem)]);
  });
}

/** @param {Status} status @param {string} search */
function draw(status, search) {
  find("#version").textContent = status.version;
  patch(find("#health"), [health(status)]);
  patch(find("#notices"), notices(status.notices));
  patch(find("#totals"), totals(status));
  const defaultRoute = status.routes.find((route) => route.name === status.default_route);
  drawSessions(status.sessions, status.session_count, search, welcome(defaultRoute));
  patch(find("#timeline"), timeline(status));
  patch(find("#routes"), routeList(status.routes));
  find("main").hidden = false;
}

async function refreshSpending() {
  spending = await ask("usage", "GET").catch(() => spending);
  if (spending) patch(find("#spending"), spendingPanel(spending));
}

/** @param {string} text */
function toast(text) {
  find("#notice").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => find("#notice").replaceChildren(), TOAST_MS);
}

/** @param {HTMLButtonElement} button @param {string} id @param {MouseEvent} click */
async function cancelSession(button, id, { detail: clicks, pageY }) {
  if (button.ariaDisabled === "true" || clicks > 1) return;
  // A press of a key has no clicks, and no aim to miss.
  if (clicks === 1 && hasJustMoved(id, pageY))
    return toast("The list has just moved, so nothing was cancelled");
  const name = button.closest(".session")?.querySelector("strong")?.textContent;
  const { halted } = await ask(`sessions/${id}/cancel`, "POST");
  toast(`Cancelled ${name} and halted ${plural(halted, "call")}`);
}

/** @param {HTMLButtonElement} button @param {MouseEvent} click */
async function act(button, click) {
  const { cancel, copy, expand, day, measure } = button.dataset;
  if (cancel) {
    await cancelSession(button, cancel, click);
  } else if (copy && navigator.clipboard) {
    await navigator.clipboard.writeText(copy);
    toast(`Copied ${copy}`);
  } else if (copy) {
    // Browsers give the clipboard only to pages from localhost or over HTTPS.
    prompt("Copy this", copy);
  } else if (expand && !expanded.delete(expand)) {
    expanded.add(expand);
  }
  Object.assign(picked, day && { day }, measure && { measure });
  if (spending) patch(find("#spending"), spendingPanel(spending));
  await refresh();
}

/** @param {() => Promise<void>} work @param {number} pause */
async function repeat(work, pause) {
  try {
    if (!document.hidden) await work();
  } finally {
    setTimeout(repeat, document.hidden ? REFRESH_MS : pause, work, pause);
  }
}

document.addEventListener("click", (click) => {
  const button = click.target instanceof Element && click.target.closest("button");
  if (button) act(button, click).catch((error) => toast(error.message));
});
document.addEventListener("keydown", (press) => {
  if (press.key !== "/" || press.target === searchBox || press.ctrlKey || press.metaKey) return;
  press.preventDefault();
  searchBox.select();
});
searchBox.addEventListener("input", refresh);
repeat(refreshSpending, SPENDING_MS);
repeat(refresh, REFRESH_MS);
