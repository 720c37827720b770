// What the parts of the page share. Whatever a client named is only ever set as text.

/**
 * @typedef {{input: number, cached: number, output: number, estimated_input?: number,
 *   estimated_output?: number, wasted?: number, saved?: number}} Tokens
 * @typedef {{doing: "running" | "silent" | "waiting", text: string, since_ms: number}} Activity
 * @typedef {Node | string | false | null} Child
 */

export const SHORT_LIST = 6;

// Without any user name and password of the address bar, which `fetch` refuses.
export const BASE = new URL(".", location.origin + location.pathname).href;

/** The lists that the reader has opened in full. @type {Set<string>} */
export const expanded = new Set();

/** @param {number} value */
export const compact = (value) =>
  value.toLocaleString(
    "en",
    value < 10000 ? {} : { notation: "compact", maximumFractionDigits: 1 },
  );

/** @param {number} count @param {string} one @param {string} [many] */
export const plural = (count, one, many = `${one}s`) =>
  `${compact(count)} ${count === 1 ? one : many}`;

/** @param {number} rate */
export const percent = (rate) => `${Math.floor(rate * 100 + 1e-9)}%`;

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/** @param {(string | false | null)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (ms < 1000) return `${ms} ms`;
  if (seconds < 60) return `${seconds < 10 ? (ms / 1000).toFixed(1) : seconds} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** An element, named as in `div.line.end`. @param {string} selector @param {Child[]} children */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {HTMLElement} element @param {Record<string, string>} attributes */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** @param {string} list @param {string} more */
export const toggle = (list, more) =>
  set(h("button", expanded.has(list) ? "Show fewer" : more), {
    "data-expand": list,
    "data-key": list,
    "aria-expanded": String(expanded.has(list)),
  });

/** A count that is marked if any of it is estimated. @param {number} reported */
const about = (reported, estimated = 0) =>
  `${estimated > 0 ? "~" : ""}${compact(reported + estimated)}`;

/** @param {Tokens} tokens */
export const tokenCount = ({ input, output, estimated_input = 0, estimated_output = 0 }) =>
  input + output + estimated_input + estimated_output;

/** @param {Tokens} tokens */
export const inAndOut = (tokens) =>
  tokenCount(tokens) === 0
    ? "–"
    : `${about(tokens.input, tokens.estimated_input)} / ${about(tokens.output, tokens.estimated_output)}`;

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Changes only what differs, so that focus, selected text and a click in progress survive.
 * An element with a `data-key` only ever stands for that key.
 * @param {Node} parent @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const keyed = new Map([...parent.childNodes].map((node) => [keyOf(node), node]));
  const keys = new Set(wanted.map(keyOf));
  for (const [key, node] of keyed) if (key && !keys.has(key)) node.remove();
  wanted.forEach((next, index) => {
    const there = parent.childNodes[index] ?? null;
    const shown = keyOf(next) ? keyed.get(keyOf(next)) : there && !keyOf(there) && there;
    if (shown && shown !== there) parent.insertBefore(shown, there);
    if (!shown) parent.insertBefore(next, there);
    else if (shown instanceof HTMLElement && shown.nodeName === next.nodeName)
      update(shown, /** @type {HTMLElement} */ (next));
    else if (!shown.isEqualNode(next)) shown.replaceWith(next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {HTMLElement} shown @param {HTMLElement} next */
function update(shown, next) {
  for (const name of new Set([...shown.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    // The page's policy forbids a style attribute, but not the property.
    if (name === "style") shown.style.cssText = next.style.cssText;
    else if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  patch(shown, [...next.childNodes]);
}
