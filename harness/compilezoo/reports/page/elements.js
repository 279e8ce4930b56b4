"use strict";
// The pieces that the views share. Text only ever enters the page as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const SIGNS = {
  "unexpected failure": "✖",
  "harness error": "!",
  "unexpected pass": "▲",
  "flaky": "≈",
  "silent": "≠",
  "raising": "E",
  "slow": "S",
  "cuda graphs": "◉",
  "compiled": "●",
  "traced": "◐",
  "uncompiled": "○",
  "not run": "?",
  "not applicable": "–",
};
const PAGE = 50;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function sign(mark, tag = "span", attributes = { "aria-hidden": "true" }) {
  return el(tag, { class: `mark ${mark.replace(" ", "-")}`, ...attributes }, SIGNS[mark]);
}

function spelled({ status, mark }) {
  return mark === status ? status : `${status}, ${mark}`;
}

function run(result) {
  return `${result.scenario}, ${result.device}, ${result.backend}, ${result.dtype}, seed ${result.seed}`;
}

function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

function worst(results) {
  return results.reduce((found, result) => (result.rank < found.rank ? result : found));
}

// Draws a page of items at a time, which keeps typing in the search box quick whatever the size of the run.
function paged(frame, list, items, draw) {
  let shown = 0;
  const more = el("button", { class: "button more", onclick: () => show(PAGE) });
  const all = el("button", { class: "button more", onclick: () => show(items.length) }, `Show all ${items.length}`);
  function show(count, movesFocus = true) {
    const added = items.slice(shown, (shown += count)).map(draw);
    for (const node of added) list.append(node);
    if (movesFocus) added[0].querySelector("a, summary")?.focus(); // the button that had it may now be hidden
    const left = items.length - shown;
    more.textContent = `Show ${Math.min(PAGE, left)} more`;
    more.hidden = left <= 0;
    all.hidden = left <= PAGE;
  }
  show(PAGE, false);
  return el("div", {}, frame, more, all);
}

function table(head, items, draw, attributes = {}) {
  if (!items.length) return el("p", {}, "None.");
  const cells = head.map((cell) => (typeof cell === "string" ? el("th", { scope: "col" }, cell) : cell));
  const body = el("tbody");
  const frame = el("div", { class: "scrolls" }, el("table", attributes, el("thead", {}, el("tr", {}, cells)), body));
  return paged(frame, body, items, draw);
}

function row(...cells) {
  return el("tr", {}, cells.map((cell) => el("td", {}, cell)));
}

function byId(id) {
  return document.getElementById(id);
}

function address(keys) {
  return `#${new URLSearchParams(keys)}`;
}

function link(keys, ...content) {
  return el("a", { href: address(keys) }, content);
}

// It takes the focus when its page opens.
function heading(...content) {
  return el("h2", { id: "title", tabindex: -1 }, content);
}

function announce(words) {
  byId("count").textContent = words;
}

function commandToCopy(title, command) {
  const text = el("pre", { class: "command" }, command);
  async function copy(event) {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      event.target.textContent = "copied";
    } catch {
      event.target.textContent = "selected: press Ctrl+C"; // a page served over plain HTTP has no clipboard
    }
  }
  return [el("h3", {}, `${title} `, el("button", { class: "button copy", onclick: copy }, "copy")), text];
}
