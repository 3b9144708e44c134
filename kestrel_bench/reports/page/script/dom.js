"use strict";
// Making elements. Everything from the log reaches the page through `el`, as a text node.

const byId = (id) => document.getElementById(id);
const spaced = (name) => name.replaceAll("_", " ");
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const soft = (text, tag = "span") => el(tag, { className: "soft" }, text);

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

// A long text scrolls, so the keyboard must be able to reach it.
function textBox(text) {
  const long = text.length > 800 || text.split("\n").length > 16;
  return el("pre", long ? { className: "long", tabIndex: 0 } : {}, highlighted(text));
}
