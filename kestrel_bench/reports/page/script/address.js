// The view is what the address says after its #, so that reload, Back and a link all give it again.
// It names episodes by their keys, which outlast a rebuilt report.

const FILTERS = ["search", "prompts", "pattern", "against", "kind", "condition", "cause", "page"];
const OPENED = ["episode", "task", "seed", "round", "in", "beside", "beside-seed", "call", "beside-call"];
const cleared = (names) => Object.fromEntries(names.map((name) => [name, ""]));
let view = {};
let typing = false;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  view = Object.fromEntries([...FILTERS, ...OPENED].map((name) => [name, given.get(name) ?? ""]));
}

const addressOf = (change) =>
  `#${new URLSearchParams(Object.entries({ ...view, ...change }).filter(([, value]) => value !== ""))}`;

// A search is one step of the history, however many keys it took.
function go(change) {
  const typed = "search" in change && Boolean(change.search);
  history[typed && typing ? "replaceState" : "pushState"](null, "", addressOf(change));
  draw();
  typing = typed;
}
