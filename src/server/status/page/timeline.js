// The requests that failed or waited, attempt by attempt.

import {
  badge,
  dotted,
  duration,
  expanded,
  h,
  plural,
  SHORT_LIST,
  set,
  toggle,
  words,
} from "./view.js";

/**
 * @typedef {{at_ms: number, kind: "attempt" | "backoff" | "parked" | "paced", route: string,
 *   reason: string | null, status: number | null}} Step
 * @typedef {{request: string, route: string | null, session: string | null, age_ms: number,
 *   duration_ms: number, outcome: "ok" | "recovered" | "failed" | "cancelled" | null,
 *   client_gave_up: boolean, failures: number, error: {status: number, message: string} | null,
 *   steps: Step[]}} Course
 */

/** @param {import("./page.js").Status} status */
export function timeline({ timeline, sessions, calls }) {
  if (timeline.length === 0) return [h("p.empty", "No request has failed or waited.")];
  const names = new Map(sessions.map((session) => [session.id, session.name]));
  const activities = new Map(calls.map((call) => [call.request, call]));
  // Half of the short list is kept for the failures that a client saw.
  const seen = timeline.filter((course) => course.outcome === "failed" || course.client_gave_up);
  const short = [...new Set([...seen.slice(0, SHORT_LIST / 2), ...timeline])].slice(0, SHORT_LIST);
  const rows = timeline
    .filter((course) => expanded.has("timeline") || short.includes(course))
    .map((course) =>
      courseRow(
        course,
        names.get(course.session ?? "") ?? course.session,
        activities.get(course.request),
      ),
    );
  const count = h("span.quiet.end", `${rows.length} of the last ${timeline.length}`);
  const foot = set(h("div.line", toggle("timeline", "Show more"), count), { "data-key": "foot" });
  return timeline.length > SHORT_LIST ? [...rows, foot] : rows;
}

/** @param {Course} course @param {string | null} session @param {import("./view.js").Activity} [activity] */
function courseRow(course, session, activity) {
  const { outcome, steps, failures, error } = course;
  const verdicts = {
    open: badge(activity?.doing === "running" ? "busy" : "warn", activity?.text ?? "running"),
    ok: badge("good", "answered after a wait"),
    recovered: badge("good", `${plural(failures, "failure")} hidden`),
    failed: badge("bad", steps.length > 0 ? "failed" : "refused"),
    cancelled: course.client_gave_up ? badge("bad", "client gave up") : badge("quiet", "cancelled"),
  };
  const routes = [...new Set(steps.map((step) => step.route))].join(" → ") || course.route;
  const took = steps.length > 0 && duration(course.duration_ms);
  const ago = `${duration(course.age_ms - course.duration_ms)} ago`;
  const row = h(
    "article.course",
    h(
      "div.line",
      h("strong", routes ?? "proxy"),
      verdicts[outcome ?? "open"],
      h(
        "span.quiet.end",
        outcome === null ? `${duration(course.duration_ms)} so far` : dotted(took, ago),
      ),
    ),
    steps.length > 0 && h("div.track", ...steps.map((_, index) => segment(course, index))),
    error && outcome === "failed" && h("p.error", `${error.status}: ${error.message}`),
    h("div.line.quiet", h("span", reasons(steps)), h("span.end", dotted(session, course.request))),
  );
  return set(row, { "data-key": course.request || `${error?.status} ${error?.message}` });
}

/** @param {Step} step */
const reasonOf = ({ status, reason }) => reason && `${status ?? ""} ${words(reason)}`.trim();

/** @param {Step[]} steps */
function reasons(steps) {
  const all = steps.map(reasonOf).filter(Boolean);
  const counted = [...new Set(all)].map((reason) => {
    const count = all.filter((other) => other === reason).length;
    return count > 1 ? `${reason} ×${count}` : reason;
  });
  return counted.join(", ");
}

/** @param {Course} course @param {number} index */
function segment({ steps, outcome, duration_ms }, index) {
  const step = steps[index];
  const length = (steps[index + 1]?.at_ms ?? duration_ms) - step.at_ms;
  const lastAttempt =
    outcome === null
      ? "running"
      : outcome === "ok" || outcome === "recovered"
        ? "answered"
        : "left";
  const look = step.kind !== "attempt" ? step.kind : step.reason ? "failed" : lastAttempt;
  const element = h(`i.step.${look}`);
  // Each step gets a little more than its share, so that the shortest can be seen.
  element.style.flexGrow = String((100 * length) / Math.max(duration_ms, 1) + 1.5);
  element.title = dotted(step.route, reasonOf(step) ?? look, duration(length));
  return element;
}
