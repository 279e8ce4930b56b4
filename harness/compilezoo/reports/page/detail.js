// One result in full: the evidence, the plot of a mismatch, the guards and the command.

const COUNTERS = ["Graphs", "Graph breaks", "Recompiles", "Executions", "CUDA graphs", "Recorded again"];

function casePage(result) {
  const counters = COUNTERS.slice(0, result.device === "cuda" ? 6 : 4);
  const facts = [` · ${result.seconds} s`, result.reused && " · reused from an earlier run"];
  return el("article", {},
    heading(sign(result.mark), ` ${result.name}: ${spelled(result)}`),
    el("p", { class: "quiet" }, link({ model: result.model }, "The answer for this model"), facts),
    result.move && el("p", { class: "mixed" }, `Against the baseline: ${result.move}`),
    el("pre", {}, result.description),
    result.known.length > 0 && [
      el("h3", {}, "Its recorded causes"),
      el("ul", { class: "items causes" }, result.known.map((index) => causeItem(data.causes[index]))),
    ],
    result.parts.length > 1 && [
      el("h3", {}, "Parts"),
      table(result.parts[0], result.parts.slice(1), (cells) => row(...cells), { id: "parts" }),
    ],
    commandToCopy("Reproduce", result.reproduce),
    result.divergence && [el("h3", {}, `Logit gap by step, in call ${result.divergence.call}`), plot(result.divergence)],
    result.guards && [el("h3", {}, "Failed guards"), ...result.guards.map((guard) => el("pre", {}, guard))],
    result.calls.length > 0 && [
      el("h3", {}, "Counters"),
      table(["Call", ...counters], [...result.calls.entries()], ([index, call]) =>
        row(index + 1, ...call.slice(0, counters.length))),
    ],
  );
}

// A logarithmic axis, since noise and faults lie six powers of ten apart. Zero lies on its floor.
function plot({ gap_by_step: gaps, tolerance, step: firstBad }) {
  const [width, height, left, right, top, bottom] = [720, 230, 60, 610, 14, 190];
  const powers = [...gaps, tolerance].filter((gap) => gap > 0).map(Math.log10);
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -5) - 0.1);
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -1) + 0.1);
  const x = (index) => left + ((right - left) * (index + 0.5)) / gaps.length;
  const y = (gap) => (gap === null ? top : bottom - ((bottom - top) * (gap > 0 ? Math.log10(gap) - low : 0)) / (high - low));
  const across = (gap, kind) => svg("line", { class: kind, x1: left, x2: right, y1: y(gap), y2: y(gap) });
  const label = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const spoken = (gap) => (gap === null ? "not finite" : gap.toPrecision(2));

  const parts = [];
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 8)) {
    parts.push(across(10 ** power, "grid"), label(left - 6, y(10 ** power) + 4, "end", `1e${power}`));
  }
  parts.push(across(tolerance, "limit"), label(right + 6, y(tolerance) + 4, "start", `allowed ${tolerance}`));
  parts.push(svg("polyline", { class: "curve", points: gaps.map((gap, index) => `${x(index)},${y(gap)}`).join(" ") }));
  gaps.forEach((gap, index) => {
    const title = svg("title", {}, `new token ${index + 1}: ${spoken(gap)}`);
    const [cx, cy] = [x(index), y(gap)];
    if (gap !== null && gap <= tolerance) parts.push(svg("circle", { class: "within", cx, cy, r: 4 }, title));
    else parts.push(svg("rect", { class: "beyond", x: cx - 4.5, y: cy - 4.5, width: 9, height: 9 }, title));
    if (gap === null) parts.push(label(cx, cy + 18, "middle", "∞"));
    if (index % Math.ceil(gaps.length / 24) === 0) parts.push(label(cx, bottom + 16, "middle", index + 1));
  });
  parts.push(label((left + right) / 2, height - 4, "middle", "new token (■ past the tolerance, ○ within it)"));
  const summary = `First wrong at new token ${firstBad}. Gaps over the logits' spread: ${gaps.map(spoken).join(", ")}`;
  return svg("svg", { width, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary }, parts);
}
