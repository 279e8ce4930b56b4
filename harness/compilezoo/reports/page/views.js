// For the reader who wants to know what the run found. Each view draws the results that the filters let through.

function caseLink(result, ...content) {
  return link({ case: result.id }, ...content);
}

function resultTable(results, extraHead, extra) {
  return table(["Model", "Status", "Run", extraHead], results, (result) =>
    row(caseLink(result, result.name), [sign(result.mark), ` ${spelled(result)}`], run(result), extra(result)));
}

function newsGroup({ title, remark, members }) {
  const names = [...new Set(members.map((result) => result.name))];
  const who = names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  const severity = data.severities.find((each) => members.some((result) => result.severity === each));
  const summary = el("summary", {},
    el("strong", {}, title), severity && members[0].rank === 0 && ` · ${severity}`,
    !title.startsWith(who) && ` · ${counted(members.length, "case")} in ${who}`,
    remark && el("span", { class: "quiet" }, remark));
  const group = el("details", {}, summary);
  const draw = () => group.append(resultTable(members, "Seconds", (result) => result.seconds));
  group.addEventListener("toggle", draw, { once: true });
  return group;
}

function newsView({ results }) {
  const shown = new Set(results);
  const sections = data.news.flatMap(([title, groups]) => {
    const kept = groups
      .map((group) => ({ ...group, members: group.members.map((index) => data.results[index]).filter((each) => shown.has(each)) }))
      .filter((group) => group.members.length);
    const frame = el("div");
    const count = counted(new Set(kept.flatMap((group) => group.members)).size, "case");
    return kept.length ? [el("h2", {}, `${title}: ${count}`), paged(frame, frame, kept, newsGroup)] : [];
  });
  const known = results.filter((result) => result.status === "known failure").length;
  const rest = `Of ${counted(results.length, "case")}, ${known} fail as the registry expects. `;
  return el("div", {},
    el("p", {}, data.baseline ? `Held against ${data.baseline}.` : "There is no baseline, so this is what the registry did not expect."),
    sections.length ? sections : el("p", { class: "empty" }, "Nothing here is new."),
    el("p", { class: "quiet" }, rest, link({ ...Object.fromEntries(state), view: "matrix" }, "See all of them")));
}

function matrixView({ results }) {
  const present = groupBy(results, (result) => result.scenario);
  const scenarios = data.scenarios.filter((scenario) => present.has(scenario));
  const rows = [...groupBy(results, (result) => result.name).values()].sort((a, b) => worst(a).rank - worst(b).rank);
  const head = scenarios.map((scenario) => el("th", { scope: "col", class: scenarios.length > 6 ? "narrow" : "" }, el("span", {}, scenario)));
  const mark = (result) => {
    const words = `${result.name}: ${spelled(result)} [${run(result)}]`;
    return sign(result.mark, "a", { title: words, "aria-label": words, href: address({ case: result.id }) });
  };
  return table(["Model", ...head], rows, (members) => {
    const cells = groupBy(members, (result) => result.scenario);
    return el("tr", {},
      el("th", { scope: "row" }, link({ model: members[0].model }, members[0].name)),
      scenarios.map((scenario) => el("td", { "data-scenario": scenario }, (cells.get(scenario) ?? []).map(mark))));
  }, { class: "matrix" });
}

function upstreamView({ results }) {
  const models = [...new Set(results.map((result) => MODELS.get(result.model)))];
  const section = (title, safe, upstream) => {
    const chosen = models.filter((model) => model.safe === safe && model.upstream === upstream);
    return [el("h2", {}, `${title}: ${chosen.length}`), list(chosen, modelItem, "models")];
  };
  return el("div", {},
    el("p", {}, "Upstream's flag is ", el("code", {}, "_can_compile_fullgraph"), ", as this run read it."),
    section("Upstream claims support that the check denies", "no", true),
    section("Upstream denies support that the check finds", "yes", false));
}

function slowestView({ results }) {
  const slowest = results.filter((result) => !result.reused).sort((a, b) => b.seconds - a.seconds);
  return resultTable(slowest, "Seconds", (result) => result.seconds.toFixed(1));
}
