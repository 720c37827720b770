// The routes, and how to point a client at them.

import { BASE, badge, compact, dotted, duration, h, plural, set, words } from "./view.js";

/**
 * @typedef {{ok: number, recovered: number, failed: number, cancelled: number}} Requests
 * @typedef {{name: string, base_path: string, upstream: string, is_configured: boolean,
 *   serves_chat: boolean, serves_messages: boolean,
 *   breaker: "closed" | "half_open" | "open", in_flight: number, parked: number, requests: Requests,
 *   given_up: number, attempts: number, retries: number, waited_ms: number,
 *   tokens: import("./view.js").Tokens, keys: Key[], link: Link | null}} Route
 * @typedef {{variable: string, resting: string | null, rest_seconds: number}} Key
 * @typedef {{far_end: string, is_down: boolean, resumes: number, bytes_saved: number}} Link
 */

/** @param {Route} route */
export const ended = ({ requests }) =>
  requests.ok + requests.recovered + requests.failed + requests.cancelled;

/** @param {Route} route */
const baseUrl = (route) => BASE + route.base_path.slice(1);

/** @param {string} value @param {string} subject */
const copyButton = (value, subject, text = "Copy") =>
  set(h("button", text), {
    "data-copy": value,
    "aria-label": `Copy ${subject}`,
    "data-key": subject,
  });

/** @param {string} value @param {string} subject */
const address = (value, subject) => h("div.address", h("code", value), copyButton(value, subject));

/**
 * What to show until there is a session. The user's key is for the default route, if there is one,
 * so no other provider's URL is offered then.
 * @param {Route | undefined} defaultRoute
 */
export function welcome(defaultRoute) {
  const variables = defaultRoute
    ? {
        ...(defaultRoute.serves_chat && { OPENAI_BASE_URL: `${BASE}v1` }),
        ...(defaultRoute.serves_messages && { ANTHROPIC_BASE_URL: BASE + defaultRoute.name }),
      }
    : { OPENAI_BASE_URL: `${BASE}openai/v1`, ANTHROPIC_BASE_URL: `${BASE}anthropic` };
  return h(
    "div.welcome",
    h(
      "p",
      "No conversations yet. Set one of these and start your agent, or use another route below.",
    ),
    ...Object.entries(variables).map(([name, url]) => address(`export ${name}=${url}`, name)),
  );
}

/** @param {Route[]} routes */
export function routeList(routes) {
  /** @param {Route} route */
  const isInUse = (route) =>
    route.is_configured || route.attempts + route.in_flight + ended(route) > 0;
  const rows = routes.filter(isInUse).map(routeRow);
  const others = routes
    .filter((route) => !isInUse(route))
    .map((route) => copyButton(baseUrl(route), `the base URL of ${route.name}`, route.name));
  const hint = h("p.quiet", "Built in, and not used yet. Click one to copy its base URL.");
  return others.length > 0 ? [...rows, h("div", hint, h("div.line.chips", ...others))] : rows;
}

/** @param {Route} route */
function routeRow(route) {
  const { name, breaker, requests, keys, link } = route;
  const tones = { closed: "good", half_open: "warn", open: "bad" };
  const counts = dotted(
    plural(ended(route), "request"),
    route.attempts > ended(route) && plural(route.attempts, "attempt"),
    requests.recovered > 0 && `${compact(requests.recovered)} recovered`,
    requests.failed > 0 && `${compact(requests.failed)} failed`,
    route.given_up > 0 && `${compact(route.given_up)} given up`,
    route.in_flight > 0 && `${route.in_flight} in flight`,
    route.parked > 0 && `${route.parked} waiting`,
  );
  const row = h(
    "article.route",
    h(
      "div.line",
      h("strong", name),
      badge(tones[breaker], `breaker ${words(breaker)}`),
      h("span.quiet.end", link ? `via ${link.far_end}` : route.upstream.replace(/^\w+:\/\//, "")),
    ),
    h("div.quiet", counts),
    link && linkLine(link),
    keys.length > 0 && h("div.line.chips", ...keys.map(keyBadge)),
    address(baseUrl(route), `the base URL of ${name}`),
  );
  return set(row, { "data-route": name, "data-key": name });
}

/** @param {Link} link */
const linkLine = ({ is_down, resumes, bytes_saved }) =>
  h(
    "div.line",
    badge(is_down ? "bad" : "good", is_down ? "link down" : "link"),
    h("span.quiet", dotted(plural(resumes, "resume"), `${compact(bytes_saved)} bytes saved`)),
  );

/** @param {Key} key */
const keyBadge = ({ variable, resting, rest_seconds }) =>
  resting
    ? badge(
        "warn",
        `${variable} rests for ${duration(Math.ceil(rest_seconds) * 1000)}: ${words(resting)}`,
      )
    : badge("good", variable);
