// Which episodes the search and the filters leave.

// A phrase may run over a line's end, and a phone types a curly apostrophe.
const folded = (text) => text.toLowerCase().normalize().replaceAll("\n", " ").replaceAll("’", "'");
const longTexts = []; // by line; documents recur in thousands of episodes

// Words and "quoted phrases", all of which must occur.
const searched = () => (folded(view.search).match(/["“”][^"“”]+["“”]?|[^\s"“”]+/g) ?? [])
  .map((term) => term.replace(/["“”]/g, "").trim()).filter(Boolean);

// What was asked and said, and apart from that the prompts, which hold every document's words.
function textsOf(episode) {
  if (episode.texts) return episode.texts;
  const { facts = [], steps = [], tables = [], coding } = episode.line === null ? {} : read(episode.line);
  const known = [episode.pattern, episode.task, episode.outcome, spaced(episode.outcome), episode.question, episode.explanation,
    ...facts.map(([, value]) => value), ...[tables, coding?.rules ?? []].flat(4)].map(String);
  const said = steps.flatMap((step) => step.reply).flatMap(([label, text]) => [label.startsWith("calls ") ? label.slice(6) : "", text]);
  const prompts = steps.flatMap((step) => [step.agent, ...step.new.map(([, text]) => text)]);
  return (episode.texts = [[...known, ...said], prompts].map((parts) =>
    ({ own: folded(parts.filter((part) => typeof part === "string").join("\t")), long: parts.filter(Number.isInteger) })));
}

function holding(term) {
  const known = [];
  const inLong = (line) => (known[line] ??= (longTexts[line] ??= folded(read(line))).includes(term));
  return (episode) => textsOf(episode).slice(0, view.prompts ? 2 : 1).some(({ own, long }) => own.includes(term) || long.some(inLong));
}

// Scores differ on the same seed. An error or a stale episode has none, and disagrees with nothing.
function disagreeing(row) {
  const pair = row.filter((e) => e.score !== null && [view.pattern, view.against].includes(e.pattern));
  return [...groupBy(pair, (e) => e.seed).values()].filter(([a, b]) => b && a.score !== b.score).flat();
}

// For each task, its episodes that pass every filter but the cause.
function found() {
  const paired = view.pattern && view.against;
  const tests = ["kind", "condition", ...(paired ? [] : ["pattern"])].filter((name) => view[name])
    .map((name) => (episode) => episode[name] === view[name]).concat(searched().map(holding));
  return tasks.map((row) => (paired ? disagreeing(row) : row).filter((episode) => tests.every((test) => test(episode))));
}

function highlighted(text) {
  const terms = searched().map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" ", "\\s").replaceAll("'", "['’]"));
  if (!terms.length) return text;
  return text.split(new RegExp(`(${terms.join("|")})`, "i")).map((piece, n) => (n % 2 ? el("mark", {}, piece) : piece));
}
