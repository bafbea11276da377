// One tool call in a transcript: a row that opens to its arguments or its sub-agent, and to what became of it.

const gistOf = (values) => spelledOut(Object.values(values).join(" · ").slice(0, 160));

/** "Approved refund (ch_302 · 4900) by sam", with any edits and the reason or the answer. */
function outcomeOf({ pending, approved, by, text, arguments: edits }) {
  const verb = pending.kind === "question" ? (approved ? "Answered" : "Declined") : approved ? "Approved" : "Denied";
  const gist = gistOf(pending.arguments);
  return [
    `${verb} ${pending.name}`,
    gist && ` (${gist})`,
    by && ` by ${by}`,
    ...Object.entries(edits).map(([name, value]) => spelledOut(`, with ${name} changed to ${value}`)),
    text && `: ${text}`,
  ].filter(Boolean).join("");
}

class Call {
  spans = []; // The times at which it ran, which leave out its waits and any outage.
  state = el("span.state");
  latest = el("span.latest");
  journal = el("ul.journal");
  lines = new Map();
  outcome = el("div");
  inside = el("div");

  constructor(asked, transcript) {
    Object.assign(this, { asked, transcript, name: el("span.tool", asked.name), gist: el("span.gist", gistOf(asked.arguments)) });
    const summary = [this.name, this.gist, this.latest, this.state];
    this.node = transcript.fold(asked.call_id, ".call", summary, () => {
      this.isBuilt = true;
      this.drawInside();
      this.drawOutcome();
      return [this.inside, this.journal, this.outcome];
    });
    this.findSubagent();
  }

  /** A call is known to have delegated only some time after it was made. */
  findSubagent() {
    if (this.child || !this.transcript.children[this.asked.call_id]) return;
    this.child = this.transcript.children[this.asked.call_id];
    const { name, task } = this.asked.arguments;
    this.node.classList.add("agent");
    this.name.textContent = [this.asked.name, name].filter(Boolean).join(" ");
    if (task) this.gist.textContent = gistOf([task]);
    if (this.isBuilt) this.drawInside();
  }

  drawInside() {
    if (!this.child) return this.inside.replaceChildren(fields(this.asked.arguments));
    this.subagent = this.transcript.subagent(this.child);
    this.inside.replaceChildren(this.subagent.node);
    this.isBehind = true;
    this.catchUp().catch(() => {}); // The next poll tries again, and says what is wrong.
  }

  async catchUp() {
    const isOver = !!this.result;
    await this.subagent.refresh();
    this.isBehind = !isOver;
    if (isOver && !this.subagent.entries.length) {
      this.inside.replaceChildren(fields(this.asked.arguments), el("p.note", "The sub-agent's session is not available."));
    }
  }

  drawOutcome() {
    if (!this.result || !this.isBuilt) return;
    const { content, preview, clip = preview } = this.result;
    this.outcome.replaceChildren(
      el("div.label", this.failure() ?? "result"),
      ...parts(content, verbatim),
      clip ? el("div.seen", `The model was shown ${count(clip)} characters of this.`) : "",
    );
  }

  failure() {
    if (!this.result.is_error) return null;
    return this.result.interrupted ? "interrupted" : this.wasDenied ? "denied" : "error";
  }

  label() {
    if (this.failure()) return badge(this.failure());
    const seconds = this.spans.reduce((sum, [from, to]) => sum + to - from, 0);
    return this.spans.length ? el("span.took", duration(seconds)) : "";
  }

  mark(status) {
    this.state.replaceChildren(badge(status));
  }

  /** After an edit, the row shows the arguments that the call runs with. The decision's note has the original ones. */
  decide({ approved, arguments: edits }) {
    this.wasDenied = !approved;
    this.mark(approved ? "approved" : "denied");
    if (!Object.keys(edits).length) return;
    this.asked = { ...this.asked, arguments: { ...this.asked.arguments, ...edits } };
    this.gist.textContent = gistOf(this.asked.arguments);
    if (this.isBuilt && !this.child) this.drawInside();
  }

  start(at) {
    this.runningSince = at;
    this.mark("started");
  }

  stop(at) {
    if (this.runningSince) this.spans.push([this.runningSince, at]);
    this.runningSince = null;
  }

  finish(result) {
    this.result = result;
    this.latest.replaceChildren();
    this.state.replaceChildren(this.label());
    this.drawOutcome();
  }

  /** Add a line to what the call has been through, or replace the one with this key. */
  record(entry, key, ...what) {
    if (!this.lines.has(key)) this.lines.set(key, this.journal.appendChild(el("li")));
    this.lines.get(key).replaceChildren(el("time", when(entry.at)), ...what);
  }
}
