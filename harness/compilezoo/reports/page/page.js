// All that the page shows follows from the address's fragment, so a link shows what its sender saw, and Back works.

const FACETS = ["scenario", "device", "backend", "dtype"];
const VIEWS = {
  models: { title: "Models", draw: modelsView },
  news: { title: "What changed", draw: newsView, isOfRun: true },
  causes: { title: "Causes", draw: causesView },
  matrix: { title: "All cases", draw: matrixView, isOfRun: true },
  upstream: { title: "Upstream's flag", draw: upstreamView, isOfRun: true },
  slowest: { title: "Slowest", draw: slowestView, isOfRun: true },
};
const MODELS = new Map(data.models.map((model) => [model.name, model]));
const PAGES = {
  model: [MODELS, modelPage],
  cause: [new Map(data.causes.map((cause) => [cause.id, cause])), causePage],
  case: [new Map(data.results.map((result) => [result.id, result])), casePage],
};
let state = new URLSearchParams(location.hash.slice(1));

for (const model of data.models) {
  model.results = [];
  model.spellings = [model.name, model.type ?? ""].map((name) => wordsOf(name).join("")).join(" ");
}
data.causes.forEach((cause, index) => {
  cause.index = index;
  cause.words = [cause.name, cause.trigger].join(" ").toLowerCase();
});
for (const result of data.results) {
  result.rank = data.marks.indexOf(result.mark);
  const evidence = result.rank < data.marks.indexOf("silent") ? [result.description, result.guards] : [];
  result.words = [result.name, run(result), ...evidence, ...result.known.map((index) => data.causes[index].name)].join(" ").toLowerCase();
  MODELS.get(result.model).results.push(result);
}
for (const { title, members } of data.news.flatMap(([, groups]) => groups)) {
  for (const index of members) data.results[index].words += ` ${title.toLowerCase()}`;
}

function currentView() {
  if (Object.hasOwn(VIEWS, state.get("view"))) return state.get("view");
  return data.news.length && !state.has("search") ? "news" : "models";
}

// Leaving a model, a cause or a case is a step in the history. Typing and filtering are not.
function change(name, ...values) {
  const wasOpen = Object.keys(PAGES).some((kind) => state.has(kind));
  if (name !== "search" && !wasOpen) state.set("view", currentView());
  for (const key of [name, ...Object.keys(PAGES)]) state.delete(key);
  for (const value of values.filter(Boolean)) state.append(name, value);
  history[wasOpen ? "pushState" : "replaceState"](null, "", `#${state}`);
  render();
}

function toggleStatus(status) {
  const chosen = new Set(state.getAll("status"));
  if (!chosen.delete(status)) chosen.add(status);
  change("status", ...chosen);
}

function hasStatus(result, status) {
  return result.status === status || result.mark === status || result.severities.includes(status);
}

function drawView(view) {
  const search = searchFor(state.get("search") ?? "");
  if (!view.isOfRun) return view.draw({ search });
  const facets = FACETS.filter((facet) => state.has(facet));
  const statuses = state.getAll("status");
  const results = data.results.filter((result) =>
    (!statuses.length || statuses.some((status) => hasStatus(result, status))) &&
    facets.every((facet) => result[facet] === state.get(facet)) &&
    search.result(result));
  announce(`${results.length.toLocaleString("en")} of ${counted(data.results.length, "case")}`);
  if (results.length) return view.draw({ results });
  return el("p", { class: "empty" }, "This run has no such case, so it says nothing of it. ",
    link({ view: "models", search: search.query }, "Ask the registry"));
}

function drawPage(kind) {
  const [items, draw] = PAGES[kind];
  announce("");
  const item = items.get(state.get(kind));
  return item ? draw(item) : el("p", { class: "empty" }, `This report has no ${kind} “${state.get(kind)}”.`);
}

function render() {
  const kind = Object.keys(PAGES).find((each) => state.has(each));
  const name = kind ? null : currentView();
  for (const tab of byId("views").children) {
    const kept = [...state].filter(([key]) => key !== "view" && !Object.hasOwn(PAGES, key));
    tab.href = address([["view", tab.dataset.view], ...kept]);
    tab.setAttribute("aria-current", tab.dataset.view === name ? "page" : "false");
  }
  for (const button of byId("statuses").children) button.setAttribute("aria-pressed", state.getAll("status").includes(button.value));
  for (const select of byId("facets").children) select.value = state.get(select.name) ?? "";
  if (byId("search").value !== (state.get("search") ?? "")) byId("search").value = state.get("search") ?? "";
  byId("filters").hidden = !(name && VIEWS[name].isOfRun);
  byId("view").replaceChildren(kind ? drawPage(kind) : drawView(VIEWS[name]));
}

for (const mark of data.marks) {
  const count = data.results.filter((result) => hasStatus(result, mark)).length;
  const attributes = { class: "button", value: mark, title: data.meanings[mark] ?? mark, onclick: () => toggleStatus(mark) };
  const words = data.reaches.includes(mark) ? `pass, ${mark}` : mark;
  if (count) byId("statuses").append(el("button", attributes, sign(mark), ` ${words}: ${count}`));
}
for (const facet of FACETS) {
  const values = [...new Set(data.results.map((result) => result[facet]))].sort();
  const options = [el("option", { value: "" }, `Any ${facet}`), ...values.map((value) => el("option", {}, value))];
  const onchange = (event) => change(facet, event.target.value);
  if (values.length > 1) byId("facets").append(el("select", { name: facet, "aria-label": facet, onchange }, options));
}
for (const [view, { title }] of Object.entries(VIEWS)) byId("views").append(el("a", { "data-view": view }, title));
byId("search").addEventListener("input", (event) => change("search", event.target.value));
addEventListener("hashchange", () => {
  state = new URLSearchParams(location.hash.slice(1));
  render();
  byId("title")?.focus();
});
render();
