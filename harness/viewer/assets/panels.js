// The header's totals, the charts and the snapshots, all for the branch on show.

/** One item for each reply. */
function stepsOf({ path, calls }) {
  const replies = path.filter((entry) => entry.type === "reply");
  return replies.map((entry) => {
    const { input_tokens: input = 0, cache_read_tokens: cached = 0, output_tokens: output = 0 } = entry.usage ?? {};
    const tools = covered((entry.calls ?? []).flatMap((asked) => calls.get(asked.call_id).spans));
    return { entry, cached, fresh: input - cached, output, model: entry.seconds ?? 0, tools };
  });
}

/** The seconds that some spans of time cover. Tools that ran side by side count once. */
function covered(spans) {
  let [seconds, busyUntil] = [0, 0];
  for (const [from, to] of spans.sort((a, b) => a[0] - b[0])) {
    seconds += Math.max(0, to - Math.max(from, busyUntil));
    busyUntil = Math.max(busyUntil, to);
  }
  return seconds;
}

const total = (items, ...names) => items.reduce((sum, item) => names.reduce((n, name) => n + (item[name] ?? 0), sum), 0);

/** Unlike the charts, these include what sub-agents and summaries spent. */
function totals(transcript) {
  const steps = stepsOf(transcript);
  const usage = transcript.path.filter((e) => e.type === "reply" || e.type === "spent").map((e) => e.usage ?? {});
  const input = total(usage, "input_tokens");
  return [
    steps.at(-1)?.entry.model,
    plural(steps.length, "step"),
    `${compact(input)} tokens in, ${compact(total(usage, "output_tokens"))} out`,
    input && `${Math.round((100 * total(usage, "cache_read_tokens")) / input)}% from cache`,
    duration(total(steps, "model", "tools")),
  ].filter(Boolean).map((text) => el("span", text));
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Stacked bars, one path for each series however many steps there are. */
function chart(title, steps, series, format, onpick) {
  const names = Object.keys(series);
  const top = steps.reduce((most, step) => Math.max(most, total([step], ...names)), 0) || 1;
  const slots = Math.max(steps.length, 12);
  const width = slots > 150 ? 1 : 0.72;
  const plot = svg("svg", { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title });
  const cursor = plot.appendChild(svg("rect", { class: "cursor", width: 0, height: 100 }));
  const floors = steps.map(() => 100);
  for (const name of names) {
    const bars = steps.map((step, i) => {
      const height = (100 * step[name]) / top;
      return `M${i + (1 - width) / 2} ${(floors[i] -= height)}h${width}v${height}h${-width}z`;
    });
    plot.append(svg("path", { class: name, d: bars.join(""), "shape-rendering": "crispEdges" }));
  }
  const legend = el("div.legend");
  const describe = (label, shown) =>
    legend.replaceChildren(
      el("span.scope", label),
      ...names.map((name) => el("span", el(`i.${name}`), `${series[name]} `, el("b", format(total(shown, name))))),
    );
  const under = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    return Math.max(0, Math.min(steps.length - 1, Math.floor(((clientX - box.left) / box.width) * slots)));
  };
  plot.onpointermove = (event) => {
    cursor.setAttribute("x", under(event));
    cursor.setAttribute("width", 1);
    describe(`Step ${under(event) + 1}`, [steps[under(event)]]);
  };
  plot.onpointerleave = () => {
    cursor.setAttribute("width", 0);
    describe(`All ${plural(steps.length, "step")}`, steps);
  };
  plot.onclick = (event) => onpick(steps[under(event)].entry.id);
  plot.onpointerleave();
  const axis = el("div.axis", [top, top / 2, 0].map((value) => el("span", format(value))));
  return el("div.card", el("h2", title), legend, el("div.plot", axis, plot));
}

function stepsPanel(transcript, onpick) {
  const steps = stepsOf(transcript);
  if (!steps.length) return [el("p.note", "The model has not answered yet.")];
  const tokens = { cached: "Input from cache", fresh: "Other input", output: "Output" };
  return [
    chart("Tokens per step", steps, tokens, (n) => count(Math.round(n)), onpick),
    chart("Time per step", steps, { model: "Model", tools: "Tools" }, duration, onpick),
  ];
}

function snapshotPanel({ path, builds }) {
  const setups = path.filter((entry) => builds[entry.id]).reverse();
  if (!setups.length) return [el("p.note", "This session recorded no snapshot.")];
  return setups.map((setup, i) => {
    const card = fold(".card", el("h2", `Snapshot ${setup.snapshot.slice(0, 8)}`, el("time", `from ${when(setup.at)}`)), () =>
      snapshot(setup, builds[setup.id]),
    );
    card.open = i === 0;
    return card;
  });
}

function snapshot(setup, { changes, prompt_diff, artifacts, system_prompt }) {
  const change = ({ what, kind, name }) => el("li", badge(what), ` ${kind} `, el("b", name));
  const line = (text) => el({ "+": "ins", "-": "del" }[text[0]] ?? "span", text.startsWith("@@") ? "⋯" : text);
  const origin = ({ kind, name, description, source }) =>
    el("li", el("span.label", kind), el("div", el("b", name), el("span.about", description), el("div.source", source)));
  const names = (list = []) => list.join(", ") || "none";
  return [
    changes.length && el("div", el("h3", "Changed since the run before"), el("ul.changes", changes.map(change))),
    prompt_diff.length && el("pre.diff", prompt_diff.map(line)),
    el("h3", "Artifacts"),
    artifacts.length ? el("ul.origins", artifacts.map(origin)) : el("p", "None."),
    el("h3", "Build"),
    fields({ workdir: setup.workdir, tools: names(setup.tools), middleware: names(setup.middleware) }),
    fold(".reasoning", "System prompt", () => el("pre", system_prompt)),
  ];
}
