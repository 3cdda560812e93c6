// Builds elements, and brings a page in line with them. Strings only ever become text nodes.

/** @import { Content } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * @param {Content} content
 * @returns {Node[]}
 */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!content) return [];
  return [typeof content === "string" ? new Text(content) : content];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodes(content));
  return element;
}

/**
 * Makes an HTML element.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export const h = (tag, attributes = {}, ...content) =>
  fill(document.createElement(tag), attributes, content);

/**
 * Makes an SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export const svg = (tag, attributes = {}, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes `parent` hold `content`, changing only what differs, so that focus, selection and
 * transitions survive. Elements are matched by `data-key`, or else by position. Of event handlers
 * only `onclick` is renewed, so keep forms out of what is patched.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function patch(parent, ...content) {
  const wanted = nodes(content);
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string, Element>} */
  const kept = new Map();
  for (const child of [...parent.children]) {
    const key = keyOf(child);
    if (key !== null && keys.has(key)) kept.set(key, child);
    else if (key !== null) child.remove();
  }

  let cursor = parent.firstChild;
  for (const node of wanted) {
    const key = keyOf(node);
    const alike = cursor && keyOf(cursor) === null && cursor.nodeName === node.nodeName;
    const old = key === null ? alike && cursor : kept.get(key);
    if (old) update(old, node);
    if (cursor && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old || node, cursor);
  }
  while (cursor?.nextSibling) cursor.nextSibling.remove();
  cursor?.remove();
}

/**
 * @param {Node} old
 * @param {Node} node
 */
function update(old, node) {
  if (!(old instanceof Element && node instanceof Element)) {
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // `aria-busy` is set by an action that is under way, not by drawing, so it stays.
    if (!node.hasAttribute(name) && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  Reflect.set(old, "onclick", Reflect.get(node, "onclick"));
  patch(old, [...node.childNodes]);
}
