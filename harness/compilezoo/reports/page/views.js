// Each view draws the results that the filters let through.

function disagrees(model) {
  return "ours" in model && "upstream" in model && model.ours !== model.upstream;
}

function resultButton(result) {
  const words = `${result.name}: ${result.status} [${run(result)}]`;
  return sign(result.status, "button", { title: words, "aria-label": words, onclick: () => showDetail(result) });
}

function resultTable(results, extraHead, extra) {
  return table(["Architecture", "Status", "Run", extraHead], results, (result) =>
    row(
      el("button", { class: "link", onclick: () => showDetail(result) }, result.name),
      [sign(result.status), ` ${result.status}`],
      run(result),
      extra(result),
    ));
}

function matrixView(results) {
  const present = groupBy(results, (result) => result.scenario);
  const scenarios = data.scenarios.filter((scenario) => present.has(scenario));
  const column = scenarios.length > 6 ? { class: "narrow" } : {};
  // What needs attention comes first; known failures keep their place in the alphabet.
  const urgency = (members) => Math.min(worst(members).rank, data.statuses.indexOf("known failure"));
  const rows = [...groupBy(results, (result) => result.name)]
    .map(([name, members]) => ({ name, members, urgency: urgency(members) }))
    .sort((a, b) => a.urgency - b.urgency);
  const head = scenarios.map((scenario) => el("th", { scope: "col", ...column }, el("span", {}, scenario)));
  return table(["Architecture", "Our flag", "Upstream's", ...head], rows, ({ name, members }) => {
    const model = data.models[name];
    const cells = groupBy(members, (result) => result.scenario);
    return el("tr", {},
      el("th", { scope: "row" }, name),
      el("td", {}, flag(model.ours)),
      el("td", {}, flag(model.upstream), disagrees(model) && el("strong", { title: "disagrees with ours" }, " ≠")),
      scenarios.map((scenario) => el("td", column, (cells.get(scenario) ?? []).map(resultButton))),
    );
  }, { class: "matrix" });
}

function causesView(results) {
  const explained = results.filter((result) => "cause" in result);
  const groups = [...groupBy(explained, (result) => `${result.cause} ${result.status}`).values()]
    .sort((a, b) => a[0].rank - b[0].rank || b.length - a.length);
  if (!groups.length) return el("p", {}, "None.");
  const list = el("div");
  return paged(list, list, groups, (members) => {
    const [first] = members;
    const cause = data.causes[first.cause];
    const names = [...new Set(members.map((result) => result.name))];
    const who = names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
    const summary = el("summary", {},
      sign(first.status), " ", el("strong", {}, cause.title), ` · ${first.status} · ${counted(members.length, "case")} in ${who}`,
      el("span", { class: "quiet" }, cause.reason ?? "No reason is recorded."));
    const group = el("details", {}, summary);
    const draw = () => group.append(resultTable(members, "Seconds", (result) => result.seconds));
    group.addEventListener("toggle", draw, { once: true });
    return group;
  });
}

function upstreamView(results) {
  const names = [...new Set(results.map((result) => result.name))].filter((name) => disagrees(data.models[name]));
  const section = (title, ours) => {
    const chosen = names.filter((name) => data.models[name].ours === ours);
    const head = ["Architecture", "Our flag", "Upstream's", ours ? "Model type" : "Reason"];
    return [
      el("h2", {}, `${title}: ${chosen.length}`),
      table(head, chosen, (name) => {
        const model = data.models[name];
        return row(name, flag(model.ours), flag(model.upstream), ours ? model.type : model.reason);
      }),
    ];
  };
  return el("div", {},
    el("p", {}, "Our flag is the registry's supports_static_cache. Upstream's is _can_compile_fullgraph, as this run read it."),
    section("Upstream claims support that the check denies", false),
    section("Upstream denies support that the check finds", true),
  );
}

function flakyView(results) {
  const flaky = results.filter((result) => result.flaky);
  return resultTable(flaky, "First attempt", (result) => data.causes[result.cause]?.title);
}

function slowestView(results) {
  const slowest = results.filter((result) => !result.reused).sort((a, b) => b.seconds - a.seconds);
  return resultTable(slowest, "Seconds", (result) => result.seconds.toFixed(1));
}

const VIEWS = {
  matrix: ["Matrix", matrixView],
  causes: ["Failures by cause", causesView],
  upstream: ["Upstream's flag", upstreamView],
  flaky: ["Flaky", flakyView],
  slowest: ["Slowest", slowestView],
};
