// A transcript: a lane for each agent, and a card for each call. `side` names its calls in the address.

const LANE_HUES = [212, 32, 165, 280, 335, 75];

const callLink = (side, number, text) => el("a", { href: addressOf({ call: "", "beside-call": "", [side]: number }) }, text);

function lanes(steps, failed, side, repairs) {
  const agents = [...new Set(steps.map((step) => step.agent))];
  const inLane = (node, agent) => {
    const lane = agents.indexOf(agent);
    return styled(node, { "--lane": lane, "--hue": LANE_HUES[lane % LANE_HUES.length] });
  };
  const rows = [
    el("div", { className: "agents" }, agents.map((agent) => inLane(el("div", { className: "agent" }, agent), agent))),
    ...steps.flatMap((step, n) => [callView(step, n + 1, n === failed, side),
      ...repairs.filter((repair) => (repair.call ?? steps.length - 1) === n).map(repairView)].map((card) => inLane(card, step.agent)))];
  const node = el("div", { className: "lanes" },
    agents.map((agent) => inLane(el("div", { className: "lane" }), agent)),
    rows.map((row, n) => styled(row, { "grid-row": n + 1 })));
  return styled(node, { "--lanes": agents.length, "--rows": rows.length });
}

function callView(step, number, failed, side) {
  const flag = (text) => el("span", { className: "mark flag" }, text);
  const docs = step.docs.map((doc) => el("span", { className: "doc" }, doc));
  const context = [step.earlier && `After ${count(step.earlier, "earlier message")}`,
    !step.earlier && step.tools.length && `Tools: ${step.tools.join(", ")}`];
  return el("section", { id: `${side}-${number}`, tabIndex: -1, className: `call card${failed ? " failed" : ""}` },
    el("header", {}, el("b", {}, callLink(side, number, `${number}. ${step.agent}`)), soft(step.cost),
      step.ending !== "answered" && flag(spaced(step.ending)), failed && flag("✗ went wrong here")),
    el("p", { className: "soft" }, "Documents in view:", docs.length ? docs : " none"),
    context.filter(Boolean).map((text) => soft(text, "p")),
    step.new.map((part) => partView(part, part[0] === "user" && (number === 1 || step.earlier > 1))),
    step.reply.map((part) => partView(part, part[0] !== "reasoning")));
}

function repairView({ step, reply, right }) {
  const title = step === "documents" ? "The same call, given the needed documents" : "One fresh agent, with only the needed documents";
  return el("section", { className: "call card repair" },
    el("header", {}, el("b", {}, title), el("span", { className: `mark ${right ? "correct" : "flag"}` }, right ? "right" : right === null ? "unsure" : "not right")), textBox(reply));
}

function partView([label, stored], open) {
  const text = typeof stored === "number" ? read(stored) : stored;
  const box = textBox(text);
  return el("details", { className: "part", open: open || box.childElementCount > 0 },
    el("summary", {}, el("b", {}, label), el("span", {}, text.slice(0, 200))), box);
}
