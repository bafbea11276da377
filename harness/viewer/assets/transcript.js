// One session's tree of entries, drawn along one branch. A sub-agent is another of these, inside its call.

class Transcript {
  /** `load(agent, after)` gives a record of the session, or of its sub-agent `agent`. */
  constructor(load, agent = "") {
    Object.assign(this, { load, agent, node: el("div.turns") });
    this.clear();
  }

  clear() {
    Object.assign(this, { entries: [], next: new Map(), children: {}, builds: {}, pending: [], waits: [], leaf: 0, path: [] });
    this.redraw();
  }

  /** Take in what was committed since the last time. Returns whether anything changed. */
  async refresh() {
    const after = this.entries.length;
    const record = await this.load(this.agent, after);
    if (!record || after !== this.entries.length) return false; // Another refresh came first.
    if (after && record.created !== this.created) {
      this.clear(); // It was deleted and made anew.
      return this.refresh();
    }
    const changed = record.entries.length > 0 || record.status !== this.status || record.title !== this.title;
    for (const entry of record.entries) {
      entry.parent ??= 0;
      this.entries.push(entry);
      this.next.set(entry.parent, [...(this.next.get(entry.parent) ?? []), entry.id]);
    }
    Object.assign(this.children, record.children);
    Object.assign(this.builds, record.builds);
    const { status, created, inspect, title } = record;
    Object.assign(this, { status, created, inspect, title });
    Object.assign(this, { pending: record.pending ?? this.pending, waits: record.waits ?? this.waits });
    if (record.entries.some((entry) => entry.type === "branched")) this.redraw();
    else if (changed) this.draw();
    const watched = [...this.subagents].filter((call) => call.node.open && (changed || !call.result));
    await Promise.all(watched.map((call) => call.subagent.refresh()));
    return changed;
  }

  redraw() {
    Object.assign(this, { path: [], calls: new Map(), rows: new Map(), subagents: new Set() });
    this.node.replaceChildren();
    this.draw();
  }

  /** Append the entries between the last one drawn and the leaf. */
  draw() {
    const fresh = [];
    const drawn = this.path.at(-1)?.id ?? 0;
    for (let id = this.leaf || this.entries.length; id > drawn; id = this.entries[id - 1].parent) {
      fresh.push(this.entries[id - 1]);
    }
    for (const entry of fresh.reverse()) {
      this.path.push(entry);
      if (this.next.get(entry.parent).length > 1) this.node.append(this.fork(entry));
      const row = this.row(entry);
      if (row) this.rows.set(entry.id, this.node.appendChild(row));
    }
  }

  fork(entry) {
    const choices = this.next.get(entry.parent).map((id, i) => {
      const choice = button("", `Branch ${i + 1}`, () => this.showBranch(id));
      choice.ariaPressed = id === entry.id;
      return choice;
    });
    return el("div.note.fork", choices);
  }

  /** Show the newest entry that descends from this one. */
  showBranch(first) {
    const family = new Set([first]);
    for (const entry of this.entries) if (family.has(entry.parent)) family.add(entry.id);
    const leaf = [...family].at(-1);
    this.leaf = leaf === this.entries.length ? 0 : leaf;
    this.redraw();
    this.onbranch?.();
  }

  row(entry) {
    const call = this.calls.get(entry.call_id);
    const verbatim = (text) => el("pre", text);
    switch (entry.type) {
      case "message":
        if (entry.injection) return el("div.seen", el("div.label", "Injected"), parts(entry.content, verbatim));
        return el(
          "div.user",
          el("div.label", this.agent ? "Task" : "User", el("time", when(entry.at))),
          parts(entry.content, (text) => el("p", text)),
        );
      case "reply":
        return el(
          "div.reply",
          entry.reasoning && fold(".reasoning", "Reasoning", () => prose(entry.reasoning)),
          prose(entry.text ?? ""),
          (entry.calls ?? []).map((asked) => this.call(asked)),
        );
      case "call_started":
        return call?.update({ runningSince: entry.at }, badge("started"));
      case "call_paused":
        call?.stop(entry);
        return call?.update({}, badge("waiting"));
      case "progress":
        call?.latest.replaceChildren(entry.text);
        return call?.record(entry, entry.id, entry.text);
      case "step":
        if (entry.kind === "work") call?.record(entry, `step ${entry.name}`, `Step ${entry.name}`, badge(entry.status ?? "started"));
        if (entry.kind === "signal" && entry.status === "failed") call?.record(entry, entry.id, `Signal ${entry.name} timed out`);
        return null;
      case "signalled":
        return call?.record(entry, entry.id, `Signal ${entry.name} came`);
      case "detached":
        return call?.update({ detached: true, runningSince: null }, badge("background"));
      case "result":
        return call && this.result(entry, call);
      case "decision": {
        const verdict = `${entry.approved ? "Approved" : "Denied"} ${entry.pending.name}`;
        const edits = Object.entries(entry.arguments ?? {}).map(([name, value]) => `, with ${name} changed to ${value}`);
        return el("div.note", verdict, entry.by && ` by ${entry.by}`, edits, entry.text && `: ${entry.text}`);
      }
      case "forked":
        return el("div.note", `Forked from ${entry.origin ?? "another session"}`);
      case "run_ended":
        for (const miss of entry.cache_misses ?? []) {
          const reply = this.rows.get(miss.entry_id);
          if (reply?.querySelector(":scope > .miss")) continue; // A run that was resumed lists it again.
          reply?.append(el("div.miss", `${count(miss.tokens)} tokens missed the cache: ${miss.reason}`));
        }
        if (entry.status === "completed" || entry.status === "paused") return null;
        if (this.endedByDetaching(entry)) return el("div.note", "Calls that wait go on in the background");
        return el("div.note", badge(entry.status), entry.reason);
      case "setup": {
        const build = this.builds[entry.id];
        if (!build) return null;
        const changes = build.changes.map(({ what, kind, name }) => `${what} ${kind} ${name}`.trim()).join(", ");
        const prompt = fold(".seen", el("span.label", "System prompt"), () => verbatim(build.system_prompt));
        return el("div.setup", changes && el("div.note", `New snapshot: ${changes}`), prompt);
      }
      case "compacted": {
        const summary = entry.summary && el("div.seen", el("div.label", "Summary"), verbatim(entry.summary));
        return el("div", el("div.note", "Earlier history was summarised for the model"), summary);
      }
      case "withheld": {
        const what = entry.files_only ? "Files withheld" : "Withheld";
        this.rows.get(entry.entry_id)?.append(el("div.seen", el("div.label", `${what} from the model later`), entry.reason));
        return null;
      }
      default:
        return null;
    }
  }

  /** Such a run is recorded as cancelled, though its waiting calls are not. */
  endedByDetaching(ended) {
    const before = this.path.findLast((entry) => entry !== ended && entry.type !== "result");
    return ended.status === "cancelled" && before?.type === "detached";
  }

  /** A late result also gets a row of its own, at the point where the model read it. */
  result(entry, call) {
    if (call.detached && !entry.late) return null; // It says only that the call is still running.
    call.stop(entry);
    call.latest.replaceChildren();
    const seconds = call.spans.reduce((sum, [from, to]) => sum + to - from, 0);
    const label = () => (entry.is_error ? badge("error") : call.spans.length ? el("span.took", duration(seconds)) : "");
    call.update({ result: entry }, label());
    if (!entry.late) return null;
    const summary = [el("span.tool", entry.name), el("span.gist", "Result from the background"), el("span.state", label())];
    return fold(".call.late", summary, () => parts(entry.content, (text) => el("pre", text)));
  }

  call(asked) {
    const child = this.children[asked.call_id];
    const state = el("span.state");
    const latest = el("span.latest");
    const journal = el("ul.journal");
    const lines = new Map();
    const outcome = el("div");
    const { name = "", task = "" } = asked.arguments;
    const gist = (child ? task : Object.values(asked.arguments).join(" · ")).slice(0, 160);
    const summary = [el("span.tool", child ? `agent ${name}` : asked.name), el("span.gist", gist), latest, state];
    const call = { latest, spans: [] }; // `spans` are the times at which it ran, which leave out its waits.
    const showResult = () => {
      if (!call.result) return;
      const { content, is_error, preview, clip = preview } = call.result;
      outcome.replaceChildren(
        el("div.label", is_error ? "Error" : "Result"),
        ...parts(content, (text) => el("pre", text)),
        clip ? el("div.seen", `The model was shown ${count(clip)} characters of this.`) : "",
      );
    };
    call.node = fold(child ? ".call.agent" : ".call", summary, () => {
      showResult();
      if (!child) return [fields(asked.arguments), journal, outcome];
      call.subagent = new Transcript(this.load, child);
      this.subagents.add(call);
      call.subagent.refresh();
      return [call.subagent.node, journal, outcome];
    });
    call.update = (news, label) => {
      Object.assign(call, news);
      state.replaceChildren(label);
      if (news.result) this.rows.set(news.result.id, call.node);
      if (outcome.parentNode) showResult();
    };
    call.stop = (entry) => {
      if (call.runningSince) call.spans.push([call.runningSince, entry.at]);
      call.runningSince = null;
    };
    /** Add a line to what the call has been through, or replace the one with this key. */
    call.record = (entry, key, ...what) => {
      if (!lines.has(key)) lines.set(key, journal.appendChild(el("li")));
      lines.get(key).replaceChildren(el("time", when(entry.at)), ...what);
    };
    this.calls.set(asked.call_id, call);
    return call.node;
  }
}
