// Element construction. Strings always become text nodes, so plugin text is never parsed as HTML.

/** @typedef {Node | string | false | null | undefined} ChildItem */
/** @typedef {ChildItem | ChildItem[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * A function value in `attributes` is added as an event listener. False, null and undefined values are omitted.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  setAttributes(element, attributes);
  setChildren(element, ...children);
  return element;
}

/** @param {string} className @param {Child[]} children */
export const createDiv = (className, ...children) => createElement("div", { class: className }, ...children);
/** @param {Child[]} children */
export const createParagraph = (...children) => createElement("p", {}, ...children);
/** @param {Child[]} children */
export const createHint = (...children) => createElement("p", { class: "hint" }, ...children);
/** @param {string} text */
export const createInlineHint = (text) => createElement("span", { class: "hint" }, text);
/** @param {Child} child */
export const createStrong = (child) => createElement("strong", {}, child);
/** @param {string} href @param {string} label */
export const createLinkButton = (href, label) => createElement("a", { class: "button primary", href }, label);
export const createCheckbox = () => createElement("input", { type: "checkbox" });
/** @param {string} [text] */
export const createCode = (text) => createElement("code", {}, text);

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  setChildren(element, ...children);
  return element;
}

/** Replaces all children of `element`. @param {Element} element @param {Child[]} children */
export function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
}

/** Starts the download of `content` as a file named `name`. @param {Blob} content @param {string} name */
export function saveFile(content, name) {
  const url = URL.createObjectURL(content);
  createElement("a", { href: url, download: name }).click();
  // A browser may read the URL only after its save dialog closes.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** @param {Element} element @param {Attributes} attributes */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
}
