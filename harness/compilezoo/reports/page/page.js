// The filters. Their state is the address's fragment, so a link shows what its sender saw.

const FACETS = ["scenario", "device", "backend", "dtype", "kind"];
const byId = (id) => document.getElementById(id);
let state = new URLSearchParams(location.hash.slice(1));

for (const result of data.results) {
  const model = data.models[result.name];
  const cause = data.causes[result.cause];
  result.rank = data.marks.indexOf(result.mark);
  result.kind = model.kind;
  const evidence = cause ? [cause.title, cause.reason, result.description, result.guards] : [];
  evidence.push(...result.known.map(([, index]) => data.causes[index].title));
  result.words = [result.name, model.type, run(result), ...evidence].join(" ").toLowerCase();
}

function change(name, ...values) {
  state.delete(name);
  for (const value of values.filter(Boolean)) state.append(name, value);
  render();
  history.replaceState(null, "", `#${state}`);
}

function toggleStatus(status) {
  const chosen = new Set(state.getAll("status"));
  if (!chosen.delete(status)) chosen.add(status);
  change("status", ...chosen);
}

function render() {
  const words = (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const facets = FACETS.filter((facet) => state.has(facet)).map((facet) => [facet, state.get(facet)]);
  const statuses = state.getAll("status");
  const results = data.results.filter((result) =>
    (!statuses.length || statuses.includes(result.status) || statuses.includes(result.mark)) &&
    facets.every(([facet, value]) => result[facet] === value) &&
    words.every((word) => result.words.includes(word)));
  const view = Object.hasOwn(VIEWS, state.get("view")) ? state.get("view") : "causes";

  for (const button of byId("statuses").children) button.setAttribute("aria-pressed", statuses.includes(button.value));
  for (const button of byId("views").children) button.setAttribute("aria-pressed", button.value === view);
  for (const select of byId("filters").querySelectorAll("select")) select.value = state.get(select.name) ?? "";
  if (byId("search").value !== (state.get("search") ?? "")) byId("search").value = state.get("search") ?? "";
  byId("clear").hidden = !(words.length || facets.length || statuses.length);
  byId("count").textContent = `${results.length.toLocaleString("en")} of ${counted(data.results.length, "case")}`;
  byId("view").replaceChildren(VIEWS[view][1](results));
}

const byMark = groupBy(data.results, (result) => result.mark);
for (const mark of data.marks.filter((mark) => byMark.has(mark))) {
  const [first] = byMark.get(mark);
  const attributes = { class: "button", value: mark, title: data.meanings[mark] ?? mark, onclick: () => toggleStatus(mark) };
  const words = first.status === "pass" ? spelled(first) : mark;
  byId("statuses").append(el("button", attributes, sign(mark), ` ${words}: ${byMark.get(mark).length}`));
}
for (const facet of FACETS) {
  const values = [...new Set(data.results.map((result) => result[facet]))].filter(Boolean).sort();
  if (values.length < 2) continue;
  const options = [el("option", { value: "" }, `Any ${facet}`), ...values.map((value) => el("option", {}, value))];
  const onchange = (event) => change(facet, event.target.value);
  byId("filters").append(el("select", { name: facet, "aria-label": facet, onchange }, options));
}
function clearFilters() {
  for (const name of [...FACETS, "status"]) state.delete(name);
  change("search");
}
byId("filters").append(el("button", { id: "clear", class: "link", onclick: clearFilters }, "Clear filters"));
for (const [view, [title]] of Object.entries(VIEWS)) {
  byId("views").append(el("button", { value: view, onclick: () => change("view", view) }, title));
}
byId("search").addEventListener("input", (event) => change("search", event.target.value));
byId("detail").addEventListener("click", (event) => {
  // A click on the backdrop lands on the dialog itself, outside its box.
  const box = event.currentTarget.getBoundingClientRect();
  const inside = event.x >= box.left && event.x <= box.right && event.y >= box.top && event.y <= box.bottom;
  if (event.target === event.currentTarget && !inside) event.currentTarget.close();
});
addEventListener("hashchange", () => {
  state = new URLSearchParams(location.hash.slice(1));
  render();
});
render();
