// The filters, and a row of marks for each task.

const PAGE_ROWS = 100;
const CHOICES = { pattern: patterns, against: patterns, kind: valuesOf("kind").sort(order), condition: valuesOf("condition").sort(order) };
const causeButtons = new Map();
const gridButtons = new Map();

function setUpGrid() {
  const filter = (change) => go({ ...change, page: "" });
  for (const [name, values] of Object.entries(CHOICES)) {
    const choice = byId(name);
    for (const value of values.filter(Boolean)) choice.append(el("option", { value }, value));
    choice.parentNode.hidden = values.length < 2;
    choice.onchange = () => filter({ ...(name === "pattern" && ["", view.against].includes(choice.value) && { against: "" }), [name]: choice.value });
  }
  const meanings = new Map(index.meanings);
  const outcomes = [...groupBy(episodes, (e) => e.outcome)];
  outcomes.sort(([a, as], [b, bs]) => (b === "correct") - (a === "correct") || bs.length - as.length);
  for (const [outcome] of outcomes) {
    const onclick = () => filter({ cause: view.cause === outcome ? "" : outcome });
    causeButtons.set(outcome, el("button", { onclick }, mark("span", outcome),
      el("span", {}, `${spaced(outcome)} `, el("b", {}), soft(meanings.get(outcome), "small"))));
  }
  byId("legend").append(...causeButtons.values());
  byId("search").oninput = () => filter({ search: byId("search").value });
  byId("prompts").onchange = () => filter({ prompts: byId("prompts").value });
  byId("clear").onclick = () => {
    go(cleared(FILTERS));
    byId("search").focus();
  };
  byId("grid").onkeydown = moveFocus;
  // The grid is one stop for the Tab key, at the cell that last had the focus.
  byId("grid").addEventListener("focusin", (event) => {
    byId("grid").querySelector("[tabindex='0']").tabIndex = -1;
    event.target.tabIndex = 0;
  });
  Object.assign(byId("left-out"), { textContent: index.leftOut, hidden: !index.leftOut });
}

function drawFilters(candidates) {
  for (const name of ["search", "prompts", ...Object.keys(CHOICES)]) if (byId(name).value !== view[name]) byId(name).value = view[name];
  byId("against").disabled = !view.pattern;
  for (const option of byId("against").options) option.disabled = option.value === view.pattern;
  byId("clear").hidden = !FILTERS.some((name) => name !== "page" && view[name]);
  const outcomes = groupBy(candidates, (e) => e.outcome);
  for (const [outcome, button] of causeButtons) {
    button.ariaPressed = String(outcome === view.cause);
    button.querySelector("b").textContent = (outcomes.get(outcome)?.length ?? 0).toLocaleString("en");
  }
}

function drawGrid() {
  const candidates = found();
  drawFilters(candidates.flat());
  const rows = candidates.map((row) => row.filter((e) => !view.cause || e.outcome === view.cause)).filter((row) => row.length);
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(parseInt(view.page) || 1, pages));
  const shown = rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  const columns = view.pattern ? [...new Set([view.pattern, view.against].filter(Boolean))] : patterns;
  gridButtons.clear();
  byId("grid").replaceChildren(
    el("thead", {}, el("tr", {}, ["Task", ...columns].map((name) => el("th", { scope: "col" }, el("span", {}, name))))),
    el("tbody", {}, shown.flatMap((row) => gridRow(row, columns))));
  styled(byId("grid"), { "--columns": columns.length }).classList.toggle("wide", columns.length > 6);
  byId("grid").querySelector("button")?.setAttribute("tabindex", 0);
  byId("grid").closest(".card").hidden = !rows.length;
  byId("range").textContent = `${count(rows.flat().length, "episode")} of ${count(rows.length, "task")}`
    + (pages > 1 ? `, page ${page} of ${pages}` : "");
  const turn = (by) => () => (go({ page: page + by }), byId("range").scrollIntoView(), byId("grid").parentNode.scrollTo(0, 0));
  Object.assign(byId("previous"), { hidden: page === 1, onclick: turn(-1) });
  Object.assign(byId("next"), { hidden: page >= pages, onclick: turn(1), textContent: `Next: ${count(rows.length - page * PAGE_ROWS, "more task")}` });
}

function gridRow(row, columns) {
  const { task, kind, round, condition } = row[0];
  const cells = columns.map((pattern) => {
    const seeds = row.filter((e) => e.pattern === pattern).sort((a, b) => a.seed - b.seed);
    return el("td", {}, el("div", {}, seeds.map((episode) => {
      const title = `${pattern}, ${task}, seed ${episode.seed}: ${spaced(episode.outcome)}`;
      const onclick = () => go({ ...cleared(OPENED), episode: pattern, task, seed: episode.seed, round, in: condition });
      gridButtons.set(episode, Object.assign(mark("button", episode.outcome), { title, ariaLabel: title, tabIndex: -1, onclick }));
      return gridButtons.get(episode);
    })));
  });
  const note = [CHOICES.kind.length > 1 && kind, condition].filter(Boolean).join(" · ");
  const question = questionOf(row);
  return el("tr", {}, el("th", { scope: "row" }, el("b", {}, task), " ", soft(note),
    el("p", { className: "question", title: question }, highlighted(question))), cells);
}

// Up and down go to the nearest mark of the next row, since a filter leaves gaps in a column.
function moveFocus(event) {
  const from = event.target.closest("td button");
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (!from || across === undefined || event.altKey || event.metaKey) return; // with Alt, they are Back and Forward
  event.preventDefault();
  const line = [...byId("grid").rows[from.closest("tr").rowIndex + down]?.querySelectorAll("button") ?? []];
  const distance = (button) => Math.abs(button.getBoundingClientRect().x - from.getBoundingClientRect().x);
  (across ? line[line.indexOf(from) + across] : line.sort((a, b) => distance(a) - distance(b))[0])?.focus();
}
