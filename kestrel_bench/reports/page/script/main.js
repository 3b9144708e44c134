// Draw only what the address changed, so that the grid keeps its place behind an episode.

function draw() {
  const before = view;
  readAddress();
  typing = false;
  const changed = (names) => names.some((name) => view[name] !== before[name]);
  if (changed(FILTERS)) drawGrid();
  if (changed([...FILTERS, ...OPENED.filter((name) => !name.endsWith("call"))])) drawViewer();
  if (view.task) showCall();
}

byId("episodes").hidden = !episodes.length;
setUpGrid();
setUpViewer();
// The address holds the filters, so a link within the page must leave it alone.
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => (event.preventDefault(), document.querySelector(link.hash).scrollIntoView());
}
addEventListener("popstate", draw);
draw();
if (Object.values(view).some(Boolean)) byId("episodes").scrollIntoView();
