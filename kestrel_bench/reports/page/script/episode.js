// The open episode, and the one beside it.

let opened;

function setUpViewer() {
  const close = () => view.task && go(cleared(OPENED));
  byId("close").onclick = byId("viewer").oncancel = close;
  byId("viewer").onclose = () => byId("viewer").open || close(); // a browser may skip `cancel`
}

function drawViewer() {
  const viewer = byId("viewer");
  if (!view.task) {
    viewer.close();
    gridButtons.get(opened)?.focus();
    opened = undefined;
    return;
  }
  // A link that someone typed may leave out the round, the condition or the seed.
  const fits = (given, value) => !given || given === String(value);
  const row = tasks.find(([e]) => e.task === view.task && fits(view.round, e.round) && fits(view.in, e.condition)) ?? [];
  const named = (pattern, seed) => row.find((e) => e.pattern === pattern && fits(seed, e.seed));
  opened = named(view.episode, view.seed);
  const beside = opened && named(view.beside, view["beside-seed"]);
  drawChoice(opened ? row.filter((other) => other !== opened) : [], beside);
  byId("task").textContent = [view.task, view.in].filter(Boolean).join(" · ");
  byId("asked").replaceChildren(opened ? questionOf(row) : "This report has no such episode. The link may be for another run.");
  byId("difference").replaceChildren(...(beside ? differenceView(opened, beside) : []));
  byId("opened").replaceChildren(...[[opened, "call"], [beside, "beside-call"]].filter(([e]) => e).map(episodeView));
  if (!viewer.open) viewer.showModal();
}

function differenceView(...pair) {
  const rows = pair.map((episode) => {
    const held = groupBy(episode.line === null ? [] : read(episode.line).steps, (step) => step.agent);
    const who = [...held].map(([agent, steps]) => `${agent}: ${[...new Set(steps.flatMap((step) => step.docs))].join(", ") || "none"}`);
    return [episode.pattern, spaced(episode.outcome), who.join("; ")];
  });
  const onclick = () => byId("opened").lastChild.scrollIntoView();
  return [tableView(["Pattern", "Outcome", "Who held which document"], rows), el("button", { className: "plain", onclick }, `Go to ${pair[1].pattern}`)];
}

function drawChoice(others, beside) {
  others.sort((a, b) => (b.seed === opened.seed) - (a.seed === opened.seed) || patterns.indexOf(a.pattern) - patterns.indexOf(b.pattern));
  const several = others.some((other) => other.seed !== opened.seed);
  const choice = byId("beside");
  choice.replaceChildren(el("option", { value: "" }, "nothing"), ...others.map((other, value) =>
    el("option", { value, selected: other === beside }, `${other.pattern}${several ? `, seed ${other.seed}` : ""}: ${spaced(other.outcome)}`)));
  choice.parentNode.hidden = !others.length;
  choice.onchange = () => {
    const { pattern = "", seed = "" } = others[choice.value] ?? {};
    go({ beside: pattern, "beside-seed": seed, call: "", "beside-call": "" });
  };
}

function showCall() {
  const call = byId(`call-${view.call}`) ?? byId(`beside-call-${view["beside-call"]}`);
  byId("opened").querySelector(".current")?.classList.remove("current");
  if (!call) return byId("viewer").scrollTo(0, 0);
  call.classList.add("current");
  call.scrollIntoView();
  call.focus({ preventScroll: true });
}

function episodeView([episode, side]) {
  const why = el("p", { className: "why" }, `${episode.explanation} `);
  const node = el("article", { className: "episode" },
    el("h3", {}, `${episode.pattern} `, soft(`seed ${episode.seed}`), mark("span", episode.outcome, spaced(episode.outcome))), why);
  if (episode.line === null) {
    node.append(soft("This transcript is left out to keep the file small. To read it:", "p"), el("pre", {}, showCommand(episode)));
    return node;
  }
  const { facts, tables, coding, steps, failed, repairs } = read(episode.line);
  const pairs = facts.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
  node.append(el("div", { className: "evidence" }, tables.map(measureView), coding && codingView(coding),
    el("dl", { className: "facts card" }, pairs)), lanes(steps, failed, side, repairs));
  if (steps[failed]) why.append(callLink(side, failed + 1, `Go to call ${failed + 1}`));
  return node;
}

function showCommand({ pattern, task, seed, condition }) {
  const quoted = (word) => (/^[\w.,:=/-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
  const words = [index.folder, pattern, task, "--seed", String(seed), ...(condition ? ["--condition", condition] : [])];
  return `python bench.py show ${words.map(quoted).join(" ")}`;
}
