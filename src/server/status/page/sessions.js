// The list of sessions. Its rows keep their places, so that Cancel stops the session that was aimed at.

import {
  badge,
  compact,
  dotted,
  duration,
  expanded,
  find,
  h,
  inAndOut,
  patch,
  percent,
  plural,
  SHORT_LIST,
  set,
  toggle,
  words,
} from "./view.js";

/**
 * @typedef {{turn: number, detail: string, tokens: number | null}} Break
 * @typedef {{phase: string, iteration: number, reads: number, elapsed_ms: number,
 *   outcome: string | null}} Run
 * @typedef {{id: string, name: string | null, route: string, model: string, client: string,
 *   state: "running" | "idle" | "cancelled", activity: import("./view.js").Activity | null,
 *   turns: number, threads: number, retries: number, elapsed_ms: number, idle_ms: number,
 *   tokens: import("./view.js").Tokens, cache_hit_rate: number | null, cache_breaks: number,
 *   lost_tokens: number, unmeasured_breaks: number, breaks: Break[],
 *   loop: {period: number, rounds: number} | null, run: Run | null}} Session
 * @typedef {{id: string | undefined, top: number, bottom: number}[]} Layout
 */

const SHORT_BREAKS = 2;
/** The short list grows up to this with sessions that become active, and lets them go when idle. */
const MOST_RECENT = 24;
const RECENT_MS = 60000;
/** A click this soon after the rows have moved was aimed at where they were. */
const REACTION_MS = 1000;

/** In the order in which they first appeared. @type {Map<string, Session>} */
const shown = new Map();
let drawn = { at: 0, search: "", isExpanded: false };
/** Where the rows were, and until when. @type {{layout: Layout, until: number}[]} */
let earlier = [];
let hasPointer = false;

const rowElements = () => /** @type {HTMLElement[]} */ ([...find("#sessions").children]);

/** @returns {Layout} */
const layout = () =>
  rowElements().map((row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return { id: row.dataset.session, top: top + scrollY, bottom: bottom + scrollY };
  });

// A finger leaves its last target hovered.
document.addEventListener("pointerover", (event) => {
  hasPointer = event.pointerType !== "touch";
});

const pointedRow = () => hasPointer && rowElements().find((row) => row.matches(":hover"));

/** Runs `draw`, but lets nothing above the row under the pointer change its height. @param {() => void} draw */
export function holdingStill(draw) {
  const [rows, pointed, before, now] = [rowElements(), pointedRow(), layout(), performance.now()];
  const blocks = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".above")]);
  const above = pointed ? [...blocks, ...rows.slice(0, rows.indexOf(pointed))] : [];
  const heights = new Map(above.map((block) => [block, block.getBoundingClientRect().height]));
  earlier = [
    ...earlier.filter(({ until }) => now - until < REACTION_MS),
    { layout: before, until: now },
  ];
  draw();
  for (const block of [...blocks, ...rows]) {
    block.style.height = heights.has(block) ? `${heights.get(block)}px` : "";
    block.style.overflow = heights.has(block) ? "hidden" : "";
  }
}

/** Whether another session's row was here a moment ago. @param {string} id @param {number} y */
export const hasJustMoved = (id, y) =>
  earlier.some(
    ({ layout, until }) =>
      performance.now() - until < REACTION_MS &&
      layout.some((row) => row.id && row.id !== id && row.top <= y && y < row.bottom),
  );

/** Rows are only added at the end, and none goes while the pointer is on the list. @param {Session[]} sessions @param {string} search */
function choose(sessions, search) {
  const [now, isExpanded] = [performance.now(), expanded.has("sessions")];
  if (search !== drawn.search || (drawn.isExpanded && !isExpanded)) {
    shown.clear();
    earlier = [];
  }
  const showsAll = isExpanded || search !== "";
  const latest = new Map(sessions.map((session) => [session.id, session]));
  const focused = rowElements().find((row) => row.matches(":focus-within"))?.dataset.session;
  const isHeld = Boolean(pointedRow());
  for (const [id, session] of shown) {
    shown.set(id, latest.get(id) ?? session);
    if (!latest.has(id) && !isHeld) shown.delete(id);
  }
  const sinceLastLook = drawn.at && Math.min(now - drawn.at + REACTION_MS, RECENT_MS);
  for (const session of sessions) {
    const isRecent = session.idle_ms < sinceLastLook && shown.size < MOST_RECENT;
    if (showsAll || shown.size < SHORT_LIST || session.state === "running" || isRecent)
      shown.set(session.id, session);
  }
  const stale = [...shown.values()].filter(
    ({ id, idle_ms }) => idle_ms > RECENT_MS && id !== focused,
  );
  for (const { id } of stale.sort((a, b) => b.idle_ms - a.idle_ms))
    if (!showsAll && !isHeld && shown.size > SHORT_LIST) shown.delete(id);
  drawn = { at: now, search, isExpanded };
}

/** @param {Session[]} sessions @param {number} count @param {string} search @param {HTMLElement} welcome */
export function drawSessions(sessions, count, search, welcome) {
  choose(sessions, search);
  const rows = [...shown.values()].map(sessionRow);
  const empty = search ? h("p.empty", "No session matches.") : welcome;
  patch(find("#sessions"), rows.length > 0 ? rows : [empty]);
  const canToggle = !search && (expanded.has("sessions") || sessions.length > rows.length);
  patch(find("#sessions-count"), [
    h("span.quiet", count > 0 && `${Math.min(rows.length, count)} of ${compact(count)}`),
    ...(canToggle ? [toggle("sessions", "Show more")] : []),
  ]);
}

/** @param {Session} session */
function sessionRow(session) {
  const { id, name, state, activity, tokens, cache_hit_rate: rate } = session;
  /** @param {string} title @param {import("./view.js").Child[]} value */
  const fact = (title, ...value) => h("div.fact", h("dt", title), h("dd", ...value));
  const level = h("i");
  level.style.width = percent(rate ?? 0);
  const states = {
    running:
      activity && activity.doing !== "running"
        ? badge("warn", activity.doing)
        : badge("busy", "running"),
    idle: badge("quiet", `idle ${duration(session.idle_ms)}`),
    cancelled: badge("bad", "cancelled"),
  };
  const cancel = {
    "data-cancel": id,
    "aria-label": `Cancel ${name ?? id}`,
    "aria-disabled": String(state === "cancelled"),
  };
  const threads = session.threads > 1 && plural(session.threads, "thread");
  const notes = sessionNotes(session);
  const row = h(
    "article.session",
    h(
      "div",
      h("div.line", h("strong", h("bdi", name ?? id)), states[state]),
      h("div.quiet", dotted(name && id, session.route, session.model, session.client, threads)),
    ),
    h(
      "dl.facts",
      fact("Turns", compact(session.turns)),
      fact("Retries", compact(session.retries)),
      fact("Elapsed", duration(session.elapsed_ms)),
      fact("Tokens in / out", inAndOut(tokens)),
      fact(
        "Cache hits",
        rate === null ? "–" : percent(rate),
        rate !== null && h("span.meter", level),
      ),
    ),
    set(h("button.bad", "Cancel"), cancel),
    notes.length > 0 && h("ul.notes", ...notes),
  );
  return set(row, { "data-session": id, "data-key": id });
}

/** @param {Session} session */
function sessionNotes(session) {
  const { id, state, activity, run, loop, breaks, cache_breaks, lost_tokens, unmeasured_breaks } =
    session;
  /** @type {HTMLElement[]} */
  const notes = [];
  /** @param {string} tone @param {string} label @param {string} text */
  const note = (tone, label, text) => notes.push(h("li", badge(tone, label), h("span", text)));
  if (state === "cancelled")
    notes.push(h("li.quiet", "Calls are refused until its user speaks again."));
  if (activity && activity.doing !== "running") {
    const since = activity.doing === "waiting" && `for ${duration(activity.since_ms)}`;
    note("warn", "now", dotted(activity.text, since));
  }
  if (run) {
    const tone = run.outcome === null ? "busy" : run.outcome === "completed" ? "good" : "bad";
    const course = [
      `Iteration ${run.iteration}`,
      plural(run.reads, "read"),
      duration(run.elapsed_ms),
    ];
    note(tone, words(run.outcome ?? run.phase), dotted(...course));
  }
  if (loop) {
    const calls =
      loop.period === 1
        ? "call gave the same result"
        : `${loop.period} calls gave the same results`;
    note("bad", "loop", `The same ${calls} ${loop.rounds} times.`);
  }
  for (const { turn, detail, tokens } of breaks.slice(expanded.has(id) ? 0 : -SHORT_BREAKS)) {
    const cost = tokens === null ? "cost unknown" : `cost ${plural(tokens, "token")}`;
    note("warn", "cache miss", dotted(`Turn ${turn}: ${detail}`, cost));
  }
  if (breaks.length > SHORT_BREAKS) {
    const known = `${unmeasured_breaks > 0 ? "at least " : ""}${plural(lost_tokens, "token")}`;
    const cost = unmeasured_breaks < cache_breaks ? `cost ${known} in all` : "of unknown cost";
    const total = h("span.quiet", `${cache_breaks} misses ${cost}`);
    notes.push(set(h("li", toggle(id, "Show earlier"), total), { "data-key": "earlier" }));
  }
  return notes;
}
