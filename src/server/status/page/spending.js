// The stored record: a bar for each day, and the figures of one.

import { compact, dotted, h, inAndOut, percent, plural, set, tokenCount } from "./view.js";

/**
 * @typedef {{key: string, calls: number, failed: number, hidden_failures: number,
 *   tokens: import("./view.js").Tokens, known_cost_usd: number | null, unpriced_calls: number,
 *   cost_is_estimate: boolean, cost_text: string}} Day
 * @typedef {{days: Day[], total: Day, unpriced_models: string[], problem: string | null}} Spending
 */

/** What the reader has picked. @type {{day?: string, measure?: string}} */
export const picked = {};

/** @param {Day} day @param {Intl.DateTimeFormatOptions} format */
const date = (day, format) => new Date(`${day.key}T12:00`).toLocaleDateString("en", format);

/** @param {Day} day */
const dateInWords = (day) => date(day, { weekday: "short", month: "short", day: "numeric" });

/** A day's bar: its size, its label, and whether it is short of exact. */
const MEASURES = {
  /** @param {Day} day */
  Cost: ({ known_cost_usd: size, unpriced_calls, cost_is_estimate, cost_text }) => ({
    size: size ?? 0,
    label: cost_text.replace(" + unknown", "+"),
    isRough: cost_is_estimate || unpriced_calls > 0,
  }),
  /** @param {Day} day */
  Tokens: ({ tokens }) => {
    const size = tokenCount(tokens);
    const isRough = size === 0 || size > tokens.input + tokens.output;
    return {
      size,
      label: size === 0 ? "unknown" : `${isRough ? "~" : ""}${compact(size)}`,
      isRough,
    };
  },
};

/** @param {Spending} spending */
export function spendingPanel({ days, total, unpriced_models, problem }) {
  const warning = problem ? [h("p.warn", `${problem[0].toUpperCase()}${problem.slice(1)}.`)] : [];
  if (total.calls === 0)
    return problem ? warning : [h("p.empty", "No call has been recorded in the last two weeks.")];
  const measure =
    (picked.measure ?? (total.known_cost_usd ? "Cost" : "Tokens")) === "Cost" ? "Cost" : "Tokens";
  const chosen = days.find((day) => day.key === picked.day) ?? days[days.length - 1];
  const largest = Math.max(...days.map((day) => MEASURES[measure](day).size));
  /** @param {Day} day */
  const column = (day) => {
    const { size, label, isRough } = MEASURES[measure](day);
    const bar = h(isRough ? "i.bar.rough" : "i.bar");
    bar.style.setProperty("--share", String(size > 0 ? size / largest : 0));
    const parts = day.calls > 0 ? [h("span.value", label), bar] : [];
    return set(h("button.day", ...parts, h("span.date", date(day, { day: "numeric" }))), {
      "data-day": day.key,
      "aria-label": `${dateInWords(day)}: ${day.calls > 0 ? label : "no calls"}`,
      "aria-pressed": String(day === chosen),
    });
  };
  const switches = Object.keys(MEASURES).map((name) =>
    set(h("button", name), { "data-measure": name, "aria-pressed": String(name === measure) }),
  );
  const sum = `Two weeks: ${dotted(plural(total.calls, "call"), `cost ${total.cost_text}`)}`;
  const unpriced = unpriced_models.length > 0 && `No price for ${unpriced_models.join(", ")}.`;
  return [
    h(
      "div",
      h("div.line", ...switches, h("span.quiet.end", sum)),
      h("div.chart", ...days.map(column)),
    ),
    h(
      "div",
      facts(chosen),
      h("p.quiet", "A ~ or a striped bar is partly estimated or unknown. ", unpriced),
    ),
    ...warning,
  ];
}

/** @param {Day} day */
function facts(day) {
  const { input, cached, wasted = 0, saved = 0 } = day.tokens;
  /** @param {number} count */
  const estimate = (count) => (count > 0 ? `~${compact(count)}` : "0");
  const all = {
    Day: dateInWords(day),
    Cost: day.cost_text,
    Calls: compact(day.calls),
    "Tokens in / out": inAndOut(day.tokens),
    "Cache hits": input > 0 ? percent(Math.min(cached / input, 1)) : "–",
    "Failures hidden": compact(day.hidden_failures),
    "Tokens wasted / saved": `${estimate(wasted)} / ${estimate(saved)}`,
  };
  return h(
    "dl.day-facts",
    ...Object.entries(all).map(([title, value]) => h("div", h("dt", title), h("dd", value))),
  );
}
