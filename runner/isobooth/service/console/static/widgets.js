// Reusable UI components.

import { createDiv, createElement, createParagraph, createStrong, setChildren } from "./dom.js";
import { createIcon } from "./icons.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

let idCount = 0;
/** Ids and names are generated, because a plugin-supplied one could clobber a DOM property. */
export const generateId = () => `id-${++idCount}`;

/** @param {Attributes} attributes @param {Child[]} children */
export const createButton = (attributes, ...children) =>
  createElement("button", { type: "button", ...attributes }, ...children);

/** @param {IconName} name @param {string} label @param {Attributes} attributes */
export function createIconButton(name, label, attributes) {
  return createButton({ class: "ghost round", "aria-label": label, title: label, ...attributes }, createIcon(name));
}

/**
 * A button that opens the file chooser.
 * @param {string} label @param {Attributes} attributes @param {(files: File[]) => unknown} onSelect
 */
export function createFileButton(label, attributes, onSelect) {
  const input = createElement("input", { type: "file", hidden: true, ...attributes });
  input.addEventListener("change", () => {
    const files = [...(input.files ?? [])];
    // Without the reset, selecting the same file again dispatches no change event.
    input.value = "";
    if (files.length) onSelect(files);
  });
  return createElement("span", {}, createButton({ click: () => input.click() }, createIcon("upload"), label), input);
}

/** @param {Child} label @param {HTMLElement} control @param {Child} [hint] */
export function createField(label, control, hint) {
  control.id = generateId();
  const hintElement = hint && createElement("p", { class: "hint", id: generateId() }, hint);
  if (hintElement) control.setAttribute("aria-describedby", hintElement.id);
  return createDiv("field", createElement("label", { for: control.id }, label), control, hintElement);
}

export const PLAIN_TEXT_ATTRIBUTES = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** An input for names and keys, with autocomplete and spell checking disabled. @param {Attributes} attributes */
export function createPlainInput(attributes) {
  return createElement("input", { ...PLAIN_TEXT_ATTRIBUTES, ...attributes });
}

/** @param {HTMLInputElement} input A checkbox or a radio button. @param {Child[]} label */
export const createChoice = (input, ...label) =>
  createElement("label", { class: "choice" }, input, createElement("span", {}, ...label));

/** @typedef {{ value: string, label?: string | null }} SelectOption */

/** @param {HTMLSelectElement} select @param {SelectOption[]} options @param {string} selectedValue */
export function setOptions(select, options, selectedValue) {
  const items = options.map(({ value, label }) =>
    createElement("option", { value, selected: value === selectedValue }, label ?? value),
  );
  setChildren(select, items);
}

/** @param {SelectOption[]} options @param {string} selectedValue @param {Attributes} attributes */
export function createSelect(options, selectedValue, attributes = {}) {
  const select = createElement("select", attributes);
  setOptions(select, options, selectedValue);
  return select;
}

/** @param {number | null} [value] */
export const createTimeoutInput = (value) =>
  createPlainInput({ type: "number", min: 0.1, step: "any", placeholder: "None", value });

/** @param {string} summary @param {Child[]} children */
export function createDisclosure(summary, ...children) {
  const element = createElement(
    "details",
    { class: "disclosure" },
    createElement("summary", {}, summary),
    createDiv("stack", ...children),
  );
  // The browser can't focus an invalid field in a closed element, and would block the form without a message.
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return element;
}

/** @param {string} label @param {() => unknown} download */
export const createDownloadButton = (label, download) =>
  createButton({ class: "link", click: download }, createIcon("download"), label);

/** @param {Child[]} items */
export const createBulletList = (items) =>
  createElement(
    "ul",
    {},
    items.map((item) => createElement("li", {}, item)),
  );

/** @param {string} label @param {() => unknown} click */
export const createAddButton = (label, click) => createButton({ class: "primary", click }, createIcon("plus"), label);

/**
 * A button whose accessible name includes `subject`.
 * @param {string} label
 * @param {string} subject
 * @param {() => unknown} click
 */
export const createRowButton = (label, subject, click) =>
  createButton({ "aria-label": `${label} ${subject}`, click }, label);

/** @param {string} text @param {"success" | "error" | "warning" | "neutral"} variant */
export const createBadge = (text, variant = "neutral") => createElement("span", { class: `badge ${variant}` }, text);

/** @param {"error" | "warning"} variant @param {Child} title @param {Child[]} details */
export function createNotice(variant, title, ...details) {
  const text = createElement("div", {}, createStrong(title), ...details);
  return createElement(
    "div",
    { class: `notice ${variant}`, role: variant === "error" && "alert" },
    createIcon("alert"),
    text,
  );
}

/** @param {IconName} name @param {string} title @param {string} description @param {Child} [action] */
export function createEmptyState(name, title, description, action) {
  return createDiv("empty-state", createIcon(name), createStrong(title), createParagraph(description), action);
}

/** @param {string} text */
export const createLoadingStatus = (text) => createElement("p", { class: "loading", role: "status" }, text);

/** @param {Child} title @param {Child} aside @param {Child[]} children */
export function createCard(title, aside, ...children) {
  const heading = createElement("h2", { id: generateId() }, title);
  const header = createElement("header", {}, heading, aside && createDiv("row", aside));
  return createElement("section", { class: "card", "aria-labelledby": heading.id }, header, ...children);
}

/** @param {string} title @param {string} summary @param {Child} [actions] */
export function createPageHeader(title, summary, actions) {
  const text = createElement("div", {}, createElement("h1", { tabindex: -1 }, title), createParagraph(summary));
  return createElement("header", { class: "page-header" }, text, actions && createDiv("row", actions));
}

/** Omits each pair whose value is empty or false. @param {[string, Child][]} pairs */
export function createDefinitionList(pairs) {
  const rows = pairs.flatMap(([name, value]) =>
    value ? [createElement("dt", {}, name), createElement("dd", {}, value)] : [],
  );
  return createElement("dl", { class: "definition-list" }, rows);
}

/**
 * @param {string} name
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @param {number} textColumnCount The remaining columns are numeric.
 */
export function createTable(name, headings, rows, textColumnCount) {
  /** @param {"th" | "td"} tag @param {Child[]} cells */
  const createRow = (tag, cells) => {
    const items = cells.map((cell, column) =>
      createElement(
        tag,
        { class: column >= textColumnCount && "numeric", "data-heading": tag === "td" && headings[column] },
        cell,
      ),
    );
    return createElement("tr", {}, items);
  };
  const body = rows.map((cells) => createRow("td", cells));
  const tableElement = createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, body),
  );
  // Focusable, so that a keyboard can scroll it on a narrow screen.
  return createElement("div", { class: "table", role: "group", "aria-label": name, tabindex: 0 }, tableElement);
}
