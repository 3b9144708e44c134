// The run's episodes, in the grid's order, and the mark that stands for each outcome.

const FIXED_MARKS = new Map([["correct", "✓"], ["error", "!"], ["stale", "–"], ["unfinished", "…"], ["unsure", "~"], ["unexplained", "?"]]);
// No green among the causes: that is for correct episodes.
const CAUSE_HUES = [4, 38, 268, 208, 322, 56, 186, 22, 236, 295];

const lines = byId("data").textContent.split("\n").slice(0, -1);
const read = (line) => JSON.parse(lines.at(line));
const order = new Intl.Collator("en", { numeric: true }).compare;
const index = read(-1);
const episodes = index.episodes.map(([condition, pattern, round, task, seed, kind, outcome, score, explanation, asked, line]) =>
  ({ condition, pattern, round, task, seed, kind: kind || round, outcome, score, explanation, question: index.questions[asked], line }));
const valuesOf = (field) => [...new Set(episodes.map((episode) => episode[field]))];
const played = new Set(valuesOf("pattern"));
const patterns = [...new Set([...index.patterns, ...played])].filter((pattern) => played.has(pattern));
const rounds = [...new Set([...index.rounds, ...valuesOf("round")])];
const tasks = [...groupBy(episodes, (e) => JSON.stringify([e.condition, e.round, e.task])).values()].sort(([a], [b]) =>
  order(a.condition, b.condition) || rounds.indexOf(a.round) - rounds.indexOf(b.round) || order(a.task, b.task));
const marks = makeMarks();

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// A stale episode may have been asked something else.
const questionOf = (row) => (row.find((e) => e.question && e.outcome !== "stale") ?? row[0]).question;

function makeMarks() {
  const made = new Map([...FIXED_MARKS].map(([name, text]) => [name, { text, style: name }]));
  const taken = new Set();
  valuesOf("outcome").filter((outcome) => !FIXED_MARKS.has(outcome)).sort().forEach((cause, place) => {
    const words = cause.match(/[a-z0-9]+/gi) ?? ["x"];
    const letters = words.length > 1 ? words[0][0] + words.at(-1)[0] : words[0].slice(0, 2);
    let text = (taken.has(letters.toUpperCase()) ? words[0].slice(0, 2) : letters).toUpperCase();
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
