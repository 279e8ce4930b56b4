// Each view draws the results that the filters let through.

function disagrees(model) {
  return "ours" in model && "upstream" in model && model.ours !== model.upstream;
}

function resultButton(result) {
  const words = `${result.name}: ${spelled(result)} [${run(result)}]`;
  return sign(result.mark, "button", { title: words, "aria-label": words, onclick: () => showDetail(result) });
}

function resultTable(results, extraHead, extra) {
  return table(["Architecture", "Status", "Run", extraHead], results, (result) =>
    row(
      el("button", { class: "link", onclick: () => showDetail(result) }, result.name),
      [sign(result.mark), ` ${spelled(result)}`],
      run(result),
      extra(result),
    ));
}

function matrixView(results) {
  const present = groupBy(results, (result) => result.scenario);
  const scenarios = data.scenarios.filter((scenario) => present.has(scenario));
  const column = scenarios.length > 6 ? { class: "narrow" } : {};
  // What is new comes first, and then the models by how their plain decoding fares.
  const urgency = (name, members) => {
    const [news, own] = [worst(members).rank, data.marks.indexOf(data.models[name].mark ?? "not run")];
    return news < data.marks.indexOf("silent") ? news : own;
  };
  const rows = [...groupBy(results, (result) => result.name)]
    .map(([name, members]) => ({ name, members, urgency: urgency(name, members) }))
    .sort((a, b) => a.urgency - b.urgency);
  const head = scenarios.map((scenario) => el("th", { scope: "col", ...column }, el("span", {}, scenario)));
  const facts = ["Architecture", "Safe to compile?", "Except", "CUDA graphs (predicted)", "Our flag", "Upstream's"];
  return table([...facts, ...head], rows, ({ name, members }) => {
    const model = data.models[name];
    const cells = groupBy(members, (result) => result.scenario);
    return el("tr", {},
      el("th", { scope: "row" }, name),
      el("td", { class: "answer" }, sign(model.mark ?? "not run"), ` ${model.answer}`),
      el("td", { class: "except" }, model.exceptions.map(([severity, names]) =>
        el("div", {}, el("b", { class: severity }, severity), ` in ${names.join(", ")}`))),
      el("td", { class: "capture" }, model.capture),
      el("td", { class: "flag" }, flag(model.ours)),
      el("td", { class: "flag" }, flag(model.upstream), disagrees(model) && el("strong", { title: "disagrees with ours" }, " ≠")),
      scenarios.map((scenario) => el("td", column, (cells.get(scenario) ?? []).map(resultButton))),
    );
  }, { class: "matrix" });
}

function causeGroup(mark, label, cause, members) {
  const names = [...new Set(members.map((result) => result.name))];
  const who = names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  const summary = el("summary", {},
    sign(mark), " ", el("strong", {}, cause.title), ` · ${label} · ${counted(members.length, "case")} in ${who}`,
    el("span", { class: "quiet" }, cause.reason ?? "No reason is recorded."),
    cause.fix && el("span", { class: "quiet" }, "A fix exists: ", el("code", {}, cause.fix)),
    cause.caveat && el("span", { class: "quiet" }, cause.caveat));
  const group = el("details", {}, summary);
  const draw = () => group.append(resultTable(members, "Seconds", (result) => result.seconds));
  group.addEventListener("toggle", draw, { once: true });
  return group;
}

function causeSection(title, groups, draw) {
  const list = el("div");
  return groups.length ? [el("h2", {}, `${title}: ${counted(groups.length, "cause")}`), paged(list, list, groups, draw)] : [];
}

function causesView(results) {
  const gravity = (result) => [...data.severities, undefined].indexOf(result.severity);
  const news = results.filter((result) => "cause" in result && result.rank < data.marks.indexOf("silent"));
  const newGroups = [...groupBy(news, (result) => `${result.cause} ${result.status}`).values()]
    .sort((a, b) => a[0].rank - b[0].rank || gravity(a[0]) - gravity(b[0]) || b.length - a.length);
  const sections = causeSection("New", newGroups, (members) => {
    const [{ status, severity, cause }] = members;
    return causeGroup(status, status === "unexpected failure" && severity ? `${status}, ${severity}` : status, data.causes[cause], members);
  });
  for (const severity of data.severities) {
    const cited = results.flatMap((result) => result.known.filter(([each]) => each === severity).map(([, cause]) => ({ cause, result })));
    const groups = [...groupBy(cited, ({ cause }) => cause)].sort((a, b) => b[1].length - a[1].length);
    sections.push(...causeSection(`Known and ${severity} (${data.meanings[severity]})`, groups, ([cause, members]) =>
      causeGroup(severity, severity, data.causes[cause], members.map(({ result }) => result))));
  }
  return sections.length ? el("div", {}, sections) : el("p", {}, "No case fails. The matrix shows how far each pass reached.");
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
  causes: ["Failures by severity", causesView],
  matrix: ["Matrix of models", matrixView],
  upstream: ["Upstream's flag", upstreamView],
  flaky: ["Flaky", flakyView],
  slowest: ["Slowest", slowestView],
};
