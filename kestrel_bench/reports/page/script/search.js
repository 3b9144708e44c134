// Which episodes the search and the filters leave.

// A phrase may run over a line's end, and a phone types a curly apostrophe.
const folded = (text) => text.toLowerCase().normalize().replaceAll("\n", " ").replaceAll("’", "'");
const longTexts = new Map(); // by line; documents recur in thousands of episodes

// Words and "quoted phrases", all of which must occur.
const searched = () => (folded(view.search).match(/["“”][^"“”]+["“”]?|[^\s"“”]+/g) ?? [])
  .map((term) => term.replace(/["“”]/g, "").trim()).filter(Boolean);

function textsOf(episode) {
  if (episode.texts) return episode.texts;
  const { facts = [], steps = [], tables = [], coding } = episode.line === null ? {} : read(episode.line);
  const own = [episode.task, episode.question, episode.explanation, ...facts.map(([, value]) => value),
    ...[tables, coding?.rules ?? []].flat(4)];
  const long = new Set();
  for (const step of steps) {
    own.push(step.agent);
    for (const [label, text] of [...step.new, ...step.reply]) {
      if (label.startsWith("calls ")) own.push(label.slice(6));
      if (typeof text === "string") own.push(text);
      else long.add(text);
    }
  }
  for (const line of long) if (!longTexts.has(line)) longTexts.set(line, folded(read(line)));
  return (episode.texts = { own: folded(own.join("\t")), long: [...long] });
}

function holding(term) {
  const known = [];
  return (episode) => {
    const { own, long } = textsOf(episode);
    return own.includes(term) || long.some((line) => (known[line] ??= longTexts.get(line).includes(term)));
  };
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
