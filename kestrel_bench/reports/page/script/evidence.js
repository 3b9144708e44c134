// What the grader found: a study's tables of hops, or the saved file and its failed cases.

const LOST = new Set(["missing", "generic", "contradicted", "dropped", "changed"]);

function tableView(heads, rows) {
  const cell = (text) => el("td", {}, LOST.has(text) ? el("span", { className: "mark flag" }, text) : highlighted(text));
  return el("div", { className: "scroll", tabIndex: 0 }, el("table", { className: "figures" },
    el("thead", {}, el("tr", {}, heads.map((head) => el(head ? "th" : "td", {}, head)))),
    el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell))))));
}

const titled = (title, ...content) => el("div", { className: "card" }, el("h4", {}, title), ...content);
const measureView = ([title, heads, rows]) => titled(title, tableView(heads, rows));

function codingView({ file, writer, rules }) {
  if (file === null) return [titled("No file was saved")];
  const caseView = ([name, call, expected, got]) =>
    el("li", {}, el("b", {}, name), ` expected ${expected}, got ${got}`, el("code", { className: "soft" }, call));
  const ruleView = ([rule, total, cases]) => el("details", { className: "rule", open: true },
    el("summary", {}, el("b", {}, rule), ` ${cases.length} of ${count(total, "case")} failed`), el("ul", {}, cases.map(caseView)));
  return [titled(`The file as last saved${writer && `, by ${writer}`}`, el("pre", { className: "long code", tabIndex: 0 }, file.split(/^/m).map((line) => el("span", {}, highlighted(line))))),
    rules.length > 0 && titled("Failed hidden cases, by rule", el("div", { className: "scroll", tabIndex: 0 }, rules.map(ruleView)))];
}
