"use strict";
// Everything from the log reaches the page through `el`, which makes text nodes and nothing else.

const PAGE_ROWS = 100;
const FIXED_MARKS = new Map([["correct", "✓"], ["error", "!"], ["stale", "–"], ["unexplained", "?"]]);
// No green among the causes: that is for correct episodes.
const CAUSE_HUES = [4, 38, 268, 208, 322, 56, 186, 22, 236, 295];
const LANE_HUES = [212, 32, 165, 280, 335, 75];

const byId = (id) => document.getElementById(id);
const lines = byId("data").textContent.split("\n").slice(0, -1);
const read = (line) => JSON.parse(lines.at(line));
const spaced = (name) => name.replaceAll("_", " ");
const order = new Intl.Collator("en", { numeric: true }).compare;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const index = read(-1);
const episodes = index.episodes.map(
  ([condition, pattern, round, task, seed, kind, outcome, explanation, line]) =>
    ({ condition, pattern, round, task, seed, kind, outcome, explanation, line }));
const sections = groupBy(episodes, (episode) => episode.condition);
const marks = marksFor(episodes);
const view = { condition: "", outcome: null, page: 0 };

// ---- The grid ----

function marksFor(all) {
  const causes = [...new Set(all.map((e) => e.outcome))].filter((o) => !FIXED_MARKS.has(o)).sort();
  const made = new Map([...FIXED_MARKS].map(([name, text]) => [name, { text, style: name }]));
  const taken = new Set();
  causes.forEach((cause, place) => {
    const words = cause.match(/[a-z0-9]+/gi) ?? ["x"];
    const letters = words.length > 1 ? words[0][0] + words.at(-1)[0] : words[0].slice(0, 2);
    let text = letters.toUpperCase();
    for (let n = 2; taken.has(text); n++) text = letters.toUpperCase() + n;
    taken.add(text);
    made.set(cause, { text, style: "", hue: CAUSE_HUES[place % CAUSE_HUES.length] });
  });
  return made;
}

function mark(tag, outcome, text) {
  const made = marks.get(outcome);
  const node = el(tag, { className: `mark ${made.style}` }, text ?? made.text);
  return made.style ? node : styled(node, { "--hue": made.hue });
}

function drawLegend() {
  const outcomes = [...groupBy(sections.get(view.condition), (e) => e.outcome)];
  outcomes.sort(([a, as], [b, bs]) => (b === "correct") - (a === "correct") || bs.length - as.length);
  byId("legend").replaceChildren(...outcomes.map(([outcome, members]) => {
    const total = el("span", { className: "soft" }, members.length.toLocaleString("en"));
    const button = el("button", { ariaPressed: "false" }, mark("span", outcome), ` ${spaced(outcome)} `, total);
    button.onclick = () => {
      const on = view.outcome !== outcome;
      for (const other of byId("legend").children) other.ariaPressed = String(on && other === button);
      drawGrid({ outcome: on ? outcome : null, page: 0 });
    };
    return button;
  }));
}

function drawGrid(change) {
  Object.assign(view, change);
  const section = sections.get(view.condition);
  const present = new Set(section.map((e) => e.pattern));
  const patterns = [...new Set([...index.patterns, ...present])].filter((p) => present.has(p));
  const wanted = byId("find").value.trim().toLowerCase();
  const rows = [...groupBy(section, (e) => JSON.stringify([e.round, e.task])).values()].filter((row) =>
    row[0].task.toLowerCase().includes(wanted) && (!view.outcome || row.some((e) => e.outcome === view.outcome)));
  const rounds = [...new Set([...index.rounds, ...section.map((e) => e.round)])];
  rows.sort(([a], [b]) => rounds.indexOf(a.round) - rounds.indexOf(b.round) || order(a.task, b.task));
  const first = view.page * PAGE_ROWS;
  const shown = rows.slice(first, first + PAGE_ROWS);
  const heads = ["Task", ...patterns].map((name) => el("th", { scope: "col" }, el("span", {}, name)));
  byId("grid").replaceChildren(
    el("thead", {}, el("tr", {}, heads)),
    el("tbody", {}, shown.map((row) => gridRow(row, patterns, rounds.length > 1))));
  byId("grid").querySelector("button")?.setAttribute("tabindex", 0);
  const paged = rows.length > PAGE_ROWS;
  byId("range").textContent = (paged ? `${first + 1} to ${first + shown.length} of ` : "") + count(rows.length, "task");
  Object.assign(byId("previous"), { hidden: !paged, disabled: !first });
  Object.assign(byId("next"), { hidden: !paged, disabled: first + PAGE_ROWS >= rows.length });
}

function gridRow(row, patterns, nameRound) {
  const { task, kind, round } = row[0];
  const cells = patterns.map((pattern) => {
    const seeds = row.filter((e) => e.pattern === pattern).sort((a, b) => a.seed - b.seed);
    return el("td", {}, el("div", {}, seeds.map((episode) => {
      const title = `${pattern}, ${task}, seed ${episode.seed}: ${spaced(episode.outcome)}`;
      const onclick = () => openEpisode(episode, row);
      return Object.assign(mark("button", episode.outcome), { title, ariaLabel: title, tabIndex: -1, onclick });
    })));
  });
  const note = el("span", { className: "soft" }, kind || (nameRound ? round : ""));
  return el("tr", {}, el("th", { scope: "row" }, `${task} `, note), cells);
}

function moveFocus(event) {
  const from = event.target.closest("td button");
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (!from || across === undefined) return;
  event.preventDefault();
  const cell = from.closest("td");
  const place = [...from.parentNode.children].indexOf(from);
  const inColumn = (row) => {
    const seeds = row.cells[cell.cellIndex].querySelectorAll("button");
    return seeds[Math.min(place, seeds.length - 1)] ?? [];
  };
  const line = across ? [...cell.parentNode.querySelectorAll("button")] : [...byId("grid").tBodies[0].rows].flatMap(inColumn);
  line[line.indexOf(from) + across + down]?.focus();
}

// ---- An episode ----

function openEpisode(episode, row) {
  const others = row.filter((other) => other !== episode);
  others.sort((a, b) => (b.seed === episode.seed) - (a.seed === episode.seed));
  const several = others.some((other) => other.seed !== episode.seed);
  const beside = byId("beside");
  beside.replaceChildren(el("option", { value: "" }, "nothing"), ...others.map((other, value) =>
    el("option", { value }, `${other.pattern}${several ? `, seed ${other.seed}` : ""}: ${spaced(other.outcome)}`)));
  beside.parentNode.hidden = !others.length;
  beside.onchange = () => byId("episodes").replaceChildren(...[episode, others[beside.value]].filter(Boolean).map(episodeView));
  beside.onchange();
  byId("task").textContent = [episode.task, episode.condition].filter(Boolean).join(" · ");
  byId("viewer").showModal();
  byId("viewer").scrollTop = 0;
}

function episodeView(episode) {
  const node = el("article", { className: "episode" },
    el("h3", {}, `${episode.pattern} `, el("span", { className: "soft" }, `seed ${episode.seed}`),
      mark("span", episode.outcome, spaced(episode.outcome))));
  const why = el("p", { className: "why" }, `${episode.explanation} `);
  node.append(why);
  if (episode.line === null) {
    node.append(el("p", { className: "soft" }, "This transcript is left out to keep the file small. To read it:"),
      el("pre", {}, showCommand(episode)));
    return node;
  }
  const { facts, steps, failed } = read(episode.line);
  const pairs = facts.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
  node.append(el("dl", { className: "facts card" }, pairs), lanes(steps, failed));
  const failing = node.querySelector(".failed");
  if (failing) why.append(el("button", { className: "link", onclick: () => failing.scrollIntoView() }, `Go to call ${failed + 1}`));
  return node;
}

function showCommand({ pattern, task, seed, condition }) {
  const quoted = (word) => (/^[\w.,:=/-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
  const words = [index.folder, pattern, task, "--seed", String(seed), ...(condition ? ["--condition", condition] : [])];
  return `python bench.py show ${words.map(quoted).join(" ")}`;
}

function lanes(steps, failed) {
  const agents = [...new Set(steps.map((step) => step.agent))];
  const inLane = (node, agent) => {
    const lane = agents.indexOf(agent);
    return styled(node, { "--lane": lane, "--hue": LANE_HUES[lane % LANE_HUES.length] });
  };
  const rows = [
    el("div", { className: "agents" }, agents.map((agent) => inLane(el("div", { className: "agent" }, agent), agent))),
    ...steps.map((step, n) => inLane(callView(step, n, n === failed), step.agent))];
  const node = el("div", { className: "lanes" },
    agents.map((agent) => inLane(el("div", { className: "lane" }), agent)),
    rows.map((row, n) => styled(row, { "grid-row": n + 1 })));
  return styled(node, { "--lanes": agents.length, "--rows": rows.length });
}

function callView(step, number, failed) {
  const flag = (text) => el("span", { className: "mark flag" }, text);
  const docs = step.docs.map((doc) => el("span", { className: "doc" }, doc));
  const context = [step.earlier && `After ${count(step.earlier, "earlier message")}`,
    !step.earlier && step.tools.length && `Tools: ${step.tools.join(", ")}`];
  return el("section", { className: `call card${failed ? " failed" : ""}` },
    el("header", {}, el("b", {}, `${number + 1}. ${step.agent}`), el("span", { className: "soft" }, step.cost),
      step.ending !== "answered" && flag(spaced(step.ending)), failed && flag("✗ went wrong here")),
    el("p", { className: "soft" }, "Documents in view:", docs.length ? docs : " none"),
    context.filter(Boolean).map((text) => el("p", { className: "soft" }, text)),
    step.new.map((part) => partView(part, part[0] === "user" && (number === 0 || step.earlier > 1))),
    step.reply.map((part) => partView(part, part[0] !== "reasoning")));
}

function partView([label, stored], open) {
  const text = typeof stored === "number" ? read(stored) : stored;
  return el("details", { className: "part", open },
    el("summary", {}, el("b", {}, label), el("span", {}, text.slice(0, 200))), el("pre", {}, text));
}

// ---- Wiring ----

Object.assign(byId("left-out"), { textContent: index.leftOut, hidden: !index.leftOut });
byId("tasks").hidden = !episodes.length;
if (episodes.length) {
  const conditions = [...sections.keys()].sort(order);
  const choice = byId("condition");
  for (const condition of conditions) choice.append(el("option", {}, condition || "(none)"));
  choice.parentNode.hidden = conditions.length === 1 && !conditions[0];
  choice.onchange = () => {
    drawGrid({ condition: conditions[choice.selectedIndex], outcome: null, page: 0 });
    drawLegend();
  };
  byId("find").oninput = () => drawGrid({ page: 0 });
  byId("previous").onclick = () => drawGrid({ page: view.page - 1 });
  byId("next").onclick = () => drawGrid({ page: view.page + 1 });
  byId("grid").onkeydown = moveFocus;
  // The grid is one stop for the Tab key, at the cell that last had the focus.
  byId("grid").addEventListener("focusin", (event) => {
    byId("grid").querySelector("[tabindex='0']").tabIndex = -1;
    event.target.tabIndex = 0;
  });
  byId("close").onclick = () => byId("viewer").close();
  choice.onchange();
}
