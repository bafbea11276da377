// The header's totals and the charts, for the branch on show.

const LISTED = 5;

/** One item for each reply. It includes what its sub-agents spent, and any summary or failed attempt that led up to it. */
function stepsOf({ path, calls }) {
  const steps = [];
  let ahead = { delegated: 0, overhead: 0 };
  for (const entry of path) {
    const { input_tokens: input = 0, cache_read_tokens: cached = 0, output_tokens: output = 0 } = entry.usage ?? {};
    if (entry.type === "reply") {
      const tools = covered((entry.calls ?? []).flatMap((asked) => calls.get(asked.call_id).spans));
      const number = steps.length + 1;
      steps.push({ entry, number, cached, fresh: input - cached, output, ...ahead, model: entry.seconds ?? 0, tools });
      ahead = { delegated: 0, overhead: 0 };
    }
    if (entry.type === "spent" && entry.delegated) (steps.at(-1) ?? ahead).delegated += input + output;
    if (entry.type === "spent" && !entry.delegated) ahead.overhead += input + output;
  }
  if (steps.length) steps.at(-1).overhead += ahead.overhead;
  return steps;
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
  ].filter(Boolean);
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
  const plot = svg("svg", { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none" });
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
  const slider = keyed(title, Object.assign(el("div.bars", plot), { tabIndex: 0, role: "slider", ariaLabel: title }));
  let chosen = 0;
  const choose = (index) => {
    chosen = Math.max(0, Math.min(steps.length - 1, index));
    cursor.setAttribute("x", chosen);
    cursor.setAttribute("width", 1);
    describe(`Step ${chosen + 1}`, [steps[chosen]]);
    const ariaValueText = `Step ${chosen + 1}, ${format(total([steps[chosen]], ...names))}`;
    Object.assign(slider, { ariaValueMin: 1, ariaValueMax: steps.length, ariaValueNow: chosen + 1, ariaValueText });
  };
  const chooseUnder = ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    choose(Math.floor(((clientX - box.left) / box.width) * slots));
  };
  const showAll = () => {
    cursor.setAttribute("width", 0);
    describe(`All ${plural(steps.length, "step")}`, steps);
  };
  slider.onpointermove = chooseUnder;
  slider.onpointerleave = slider.onblur = showAll;
  slider.onfocus = () => choose(chosen);
  slider.onclick = (event) => {
    chooseUnder(event);
    onpick(steps[chosen].entry.id);
  };
  slider.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -25, PageDown: 25, Home: -Infinity, End: Infinity }[event.key];
    if (move) choose(chosen + move);
    else if (event.key === "Enter") onpick(steps[chosen].entry.id);
    else return;
    event.preventDefault();
  };
  choose(0);
  showAll();
  const axis = el("div.axis", [top, top / 2, 0].map((value) => el("span", format(value))));
  return el("div.card", el("h2", title), legend, el("div.plot", axis, slider), largest(title, steps, names, format, onpick));
}

/** Buttons for the tallest bars, which among hundreds are too thin to tap. */
function largest(title, steps, names, format, onpick) {
  const sized = steps.map((step) => ({ ...step, size: total([step], ...names) })).filter(({ size }) => size);
  const buttons = sized.sort((a, b) => b.size - a.size).slice(0, LISTED).map(({ number, size, entry }) =>
    keyed(`${title} ${number}`, button("", [`Step ${number} `, el("b", format(size))], () => onpick(entry.id))),
  );
  return buttons.length && el("div.largest", el("span.label", "Largest"), buttons);
}

function drawSteps(node, transcript, onpick) {
  const charts = () => {
    const steps = stepsOf(transcript);
    if (!steps.length) return [el("p.note", "The model has not answered yet.")];
    const tokens = { cached: "Input from cache", fresh: "Other input", output: "Output" };
    if (total(steps, "delegated")) tokens.delegated = "Sub-agents";
    if (total(steps, "overhead")) tokens.overhead = "Summaries and retries";
    return [
      chart("Tokens per step", steps, tokens, (n) => count(Math.round(n)), onpick),
      chart("Time per step", steps, { model: "Model", tools: "Tools" }, duration, onpick),
    ];
  };
  keepingFocus(node, () => drawIfChanged(node, [transcript.created, transcript.path.at(-1)?.id], charts));
}
