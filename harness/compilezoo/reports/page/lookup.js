// For the reader who looks a model or a cause up. The answers are the registry's, and the run's own part stands apart.

const SAFE_MARKS = { "yes": "compiled", "not measured": "not run" };

function safeSign(model) {
  return sign(SAFE_MARKS[model.safe] ?? model.because[0]?.severity ?? "raising");
}

function code(text) {
  return text.split("`").map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));
}

function limitItem(limit) {
  const cause = data.causes[limit.cause];
  return el("li", {},
    sign(limit.severity), " ", link({ cause: cause.id }, code(limit.trigger)), limit.only && ` (${limit.only} only)`,
    el("span", { class: "quiet" }, `: ${data.consequences[limit.severity]}; ${limit.wayOut}`));
}

function limitList(limits) {
  return el("ul", { class: "limits" }, limits.map(limitItem));
}

function thisRun(results) {
  if (!results.length) return "not in this run";
  const byStatus = groupBy(results, (result) => result.status);
  return `this run: ${[...byStatus].map(([status, members]) => `${status} (${members.length})`).join(", ")}`;
}

function modelItem(model) {
  const limits = [...model.because, ...model.unless];
  const more = limits.length - 2;
  const silent = model.inEager.filter((limit) => limit.severity === "silent").length;
  const isRed = model.results.some((result) => result.rank < 2);
  return el("li", {},
    safeSign(model), " ", link({ model: model.name }, el("strong", {}, model.name)), " ",
    el("span", { class: "answer" }, model.headline),
    el("span", { class: isRed ? "bad" : "quiet" }, ` · ${thisRun(model.results)}`),
    limits.length > 0 && limitList(limits.slice(0, 2)),
    more > 0 && el("p", { class: "quiet indented" }, `and ${counted(more, "further limit")}`),
    model.inEager.length > 0 && el("p", { class: "quiet indented" },
      `Wrong in eager too: ${counted(model.inEager.length, "bug")}, of which ${silent || "none"} silent`));
}

function causeItem(cause) {
  return el("li", {},
    sign(cause.severity), " ", link({ cause: cause.id }, el("strong", {}, cause.name ?? cause.models[0])), " ", code(cause.trigger ?? ""),
    el("span", { class: "quiet" }, ` · ${counted(cause.models.length, "model")}${cause.fix ? " · has a fix" : ""}`));
}

function list(items, draw, kind) {
  const frame = el("ul", { class: `items ${kind}` });
  return paged(frame, frame, items, draw);
}

function nothingFound(search, noun) {
  return el("p", { class: "empty" }, `No ${noun} matches “${search.query}”, so this page says nothing of it. `,
    "For a checkpoint, ", el("code", {}, "compilezoo check ID"), " reads its config.");
}

function modelsView({ search }) {
  const models = data.models.filter(search.model).sort((a, b) => search.named.has(b.name) - search.named.has(a.name));
  const causes = search.query.trim() ? data.causes.filter(search.cause) : [];
  const count = [...groupBy(models, (model) => model.safe)].map(([word, members]) => `${members.length} ${word}`);
  announce(`${counted(models.length, "model")}${count.length ? `. Safe to compile: ${count.sort().reverse().join(", ")}` : ""}`);
  if (!models.length && !causes.length) return nothingFound(search, "model or cause");
  return el("div", {},
    search.isGuess && models.length > 0 && el("p", { class: "mixed" }, "This goes by the name alone. ", el("code", {}, "compilezoo check ID"), " reads a checkpoint's config."),
    list(models, modelItem, "models"),
    causes.length > 0 && [el("h2", {}, counted(causes.length, "cause")), list(causes, causeItem, "causes")]);
}

function causesView({ search }) {
  const causes = data.causes.filter((cause) => search.cause(cause) || cause.models.some((name) => search.named.has(name)));
  announce(`${causes.length} of the ${counted(data.causes.length, "cause")} that the registry knows, whatever this run checked`);
  if (!causes.length) return nothingFound(search, "cause");
  return el("div", {}, data.severities.flatMap((severity) => {
    const members = causes.filter((cause) => cause.severity === severity);
    return members.length ? [el("h2", {}, `${members.length} ${severity}: ${data.meanings[severity]}`), list(members, causeItem, "causes")] : [];
  }));
}

function section(title, limits) {
  return limits.length ? [el("h3", {}, title), limitList(limits)] : [];
}

function modelPage(model) {
  const ways = Object.entries(model.serving);
  return el("article", {},
    heading(safeSign(model), ` ${model.name}: ${model.headline}`),
    el("p", { class: "quiet" }, `From the registry, on ${data.reference}: ${model.evidence}.`),
    section("It fails in", model.because),
    model.because.length > 0 && el("p", {}, data.causes[model.because[0].cause].reason),
    section(model.because.length ? "The static cache or the compiler also spoils" : "Except for", model.unless),
    model.safe !== "not measured" && [
      el("h3", {}, "Ways of serving, apart from the shared limits"),
      el("ul", { class: "limits serving" }, ways.map(([way, word]) => el("li", {}, `${way}: ${word}`))),
    ],
    section("Wrong in eager too", model.inEager),
    model.shared.length > 0 && el("details", {},
      el("summary", {}, `${counted(model.shared.length, "limit")} that nearly every model has`), limitList(model.shared)),
    model.show && commandToCopy("In a terminal", model.show),
    el("h3", {}, "What this run measured"),
    model.results.length ? resultTable(model.results, "Change", (result) => result.move) : el("p", {}, "It did not check this model."));
}

function causePage(cause) {
  const results = data.results.filter((result) => result.known.includes(cause.index));
  return el("article", {},
    heading(sign(cause.severity), ` ${cause.name ?? `A failure of ${cause.models[0]}`}`),
    cause.trigger && el("p", {}, "Its trigger is ", code(cause.trigger), `: ${data.consequences[cause.severity]}.`),
    el("p", {}, cause.reason),
    cause.fix && commandToCopy("Fix", cause.fix),
    cause.caveat && el("p", { class: "mixed" }, cause.caveat),
    el("h3", {}, `${counted(cause.models.length, "model")} in the registry`),
    list(cause.models, (name) => el("li", {}, link({ model: name.split(".")[0] }, name)), "names"),
    el("h3", {}, `${counted(results.length, "case")} in this run`),
    results.length > 0 && resultTable(results, "Seconds", (result) => result.seconds));
}
