// The builds that ran the branch on show, and how each differs from the one before.

const changeText = ({ what, kind, name }) => `${what} ${kind} ${name}`.trim();

/** Each build with the models that answered under it. A harness's own model is in no snapshot, but replies name it. */
function buildsOf({ path, builds, rows }) {
  const found = [];
  let lastModel;
  for (const entry of path) {
    if (builds[entry.id] && rows.has(entry.id)) found.push({ ...builds[entry.id], setup: entry, models: new Set(), switches: new Set() });
    if (entry.type !== "reply" || !entry.model) continue;
    found.at(-1)?.models.add(entry.model);
    if (lastModel && lastModel !== entry.model) found.at(-1)?.switches.add(`from ${lastModel} to ${entry.model}`);
    lastModel = entry.model;
  }
  return found;
}

function drawSnapshots(node, transcript) {
  const builds = buildsOf(transcript).reverse();
  const state = builds.map(({ setup, models, switches }) => [setup.id, ...models, ...switches]);
  drawIfChanged(node, [transcript.created, state], () => {
    if (!builds.length) return [el("p.note", "This session recorded no snapshot.")];
    return builds.map((build, i) => {
      const heading = el("h2", `Snapshot ${build.setup.snapshot.slice(0, 8)}`, el("time", `from ${when(build.setup.at)}`));
      return fold(".card", heading, () => snapshot(build), i === 0);
    });
  });
}

function snapshot({ setup, changes, artifacts, system_prompt, models, switches }) {
  const line = (text) => el({ "+": "ins", "-": "del" }[text[0]] ?? "span", text.startsWith("@@") ? "⋯" : text);
  const change = ({ what, kind, name, diff }) =>
    el("li", badge(what), ` ${kind} `, el("b", name), diff.length && el("pre.diff", diff.map(line)));
  const origin = ({ kind, name, description, source }) =>
    el("li", el("span.label", kind), el("div", el("b", name), el("span.about", description), el("div.source", source)));
  const names = (list = []) => [...list].join(", ") || "none";
  const all = [...[...switches].map((name) => ({ what: "changed", kind: "model", name, diff: [] })), ...changes];
  return [
    all.length && el("div", el("h3", "What changed"), el("ul.changes", all.map(change))),
    el("h3", "Artifacts"),
    artifacts.length ? el("ul.origins", artifacts.map(origin)) : el("p", "None."),
    el("h3", "Build"),
    fields({ model: names(models), workdir: setup.workdir, tools: names(setup.tools), middleware: names(setup.middleware) }),
    fold(".reasoning", "System prompt", () => verbatim(system_prompt)),
  ];
}
