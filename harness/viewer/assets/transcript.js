// One session's tree of entries, drawn along one branch. A sub-agent is another of these, inside its call.

// The entries that are only written while a run's process is alive.
const SIGNS_OF_LIFE = new Set(["call_started", "call_paused", "progress", "step", "result", "run_suspended"]);

class Transcript {
  asked = 0;
  answered = 0;

  /** `load(agent, after)` gives a record of the session, or of its sub-agent `agent`. */
  constructor(load, agent = "") {
    Object.assign(this, { load, agent, node: el("div.turns") });
    this.clear();
  }

  clear() {
    Object.assign(this, { entries: [], next: new Map(), children: {}, builds: {}, pending: [], waits: [], queued: 0, leaf: 0 });
    Object.assign(this, { subagents: new Map(), folds: new Map() });
    this.redraw();
  }

  /** Take in what was committed since the last time. `around(takeIn)` does so, and `takeIn` says if anything changed. */
  async refresh(around = (takeIn) => takeIn()) {
    const [after, turn] = [this.entries.length, ++this.asked];
    const record = await this.load(this.agent, after);
    if (!record || turn < this.answered) return; // A later refresh came first.
    this.answered = turn;
    if (this.entries.length && record.created !== this.created) {
      this.clear(); // It was deleted and made anew.
      return this.refresh(around);
    }
    around(() => this.takeIn(record));
    const watched = [...this.calls.values()].filter((call) => call.isBehind && call.node.open);
    await Promise.all(watched.map((call) => call.catchUp()));
  }

  takeIn(record) {
    const fresh = record.entries.filter((entry) => entry.id > this.entries.length);
    const { status, created, inspect, title, queued } = record;
    const changed = fresh.length > 0 || status !== this.status || title !== this.title || queued !== this.queued;
    for (const entry of fresh) {
      entry.parent ??= 0;
      this.entries.push(entry);
      this.next.set(entry.parent, [...(this.next.get(entry.parent) ?? []), entry.id]);
    }
    Object.assign(this.children, record.children);
    Object.assign(this.builds, record.builds);
    Object.assign(this, { status, created, inspect, title, queued });
    Object.assign(this, { pending: record.pending ?? this.pending, waits: record.waits ?? this.waits });
    if (this.path.length && fresh.some((entry) => entry.type === "branched")) keepingPlace(this.node, () => this.redraw());
    else if (changed) this.draw();
    for (const id of Object.keys(record.children)) this.calls.get(id)?.findSubagent();
    return changed;
  }

  redraw() {
    Object.assign(this, { path: [], calls: new Map(), rows: new Map(), lastAlive: 0, model: "", unusedSetup: null });
    this.node.replaceChildren();
    this.draw();
  }

  /** A fold that stays open when the transcript is drawn again. */
  fold(key, spec, summary, body) {
    this.folds.set(key, fold(spec, summary, body, !!this.folds.get(key)?.open));
    return this.folds.get(key);
  }

  subagent(id) {
    if (!this.subagents.has(id)) this.subagents.set(id, new Transcript(this.load, id));
    return this.subagents.get(id);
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
      if (row) this.rows.set(entry.id, this.node.appendChild(keyed(entry.id, row)));
      if (SIGNS_OF_LIFE.has(entry.type) && !entry.interrupted) this.lastAlive = entry.at;
    }
  }

  fork(entry) {
    const choices = this.next.get(entry.parent).map((id, i) => {
      const choice = keyed(`branch ${id}`, button("", `Branch ${i + 1}`, () => this.showBranch(id, row)));
      choice.ariaPressed = id === entry.id;
      return choice;
    });
    const row = keyed(`fork ${entry.parent}`, el("div.note.fork", choices));
    return row;
  }

  /** Show the newest entry that descends from this one. The row of buttons stays where it is. */
  showBranch(first, buttons) {
    const family = new Set([first]);
    for (const entry of this.entries) if (family.has(entry.parent)) family.add(entry.id);
    const leaf = [...family].at(-1);
    this.leaf = leaf === this.entries.length ? 0 : leaf;
    const redraw = () => {
      this.redraw();
      this.onbranch?.();
    };
    keepingPlace(this.node, redraw, buttons);
  }

  row(entry) {
    const call = this.calls.get(entry.call_id);
    switch (entry.type) {
      case "message":
        if (entry.injection) return el("div.seen", el("div.label", "Injected"), parts(entry.content, verbatim));
        return el(
          "div.user",
          el("div.label", this.agent ? "Task" : "User", el("time", when(entry.at))),
          parts(entry.content, (text) => el("p", text)),
        );
      case "reply":
        return this.reply(entry);
      case "call_started":
        return call?.start(entry.at);
      case "call_paused":
        call?.stop(entry.at);
        return call?.mark("waiting");
      case "run_started":
        this.unusedSetup = null;
        return null;
      case "run_resumed":
        this.unusedSetup = null;
        for (const cutOff of this.calls.values()) cutOff.stop(this.lastAlive);
        return null;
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
        if (call) Object.assign(call, { detached: true, runningSince: null }).mark("background");
        return null;
      case "result":
        return call && this.result(entry, call);
      case "decision": {
        const decided = this.calls.get(entry.pending.call_id);
        decided?.decide(entry);
        return el("div.note.decision", outcomeOf(entry));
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
        this.rows.get(this.unusedSetup)?.remove(); // It was replaced before it ran anything.
        this.rows.delete(this.unusedSetup);
        this.unusedSetup = entry.id;
        const changes = build.changes.map(changeText).join(", ");
        const prompt = this.fold(entry.id, ".seen", el("span.label", "System prompt"), () => verbatim(build.system_prompt));
        return el("div.setup", changes && el("div.note", `New build: ${changes}`), prompt);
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

  reply(entry) {
    const before = this.model;
    this.model = entry.model || before;
    const calls = (entry.calls ?? []).map((asked) => new Call(asked, this));
    for (const call of calls) this.calls.set(call.asked.call_id, call);
    return el(
      "div.reply",
      before && before !== this.model && el("div.note", `The model is now ${this.model}`),
      entry.reasoning && this.fold(entry.id, ".reasoning", "Reasoning", () => prose(entry.reasoning, entry.reasoning_markup)),
      prose(entry.text, entry.text_markup),
      calls.map((call) => call.node),
    );
  }

  /** Such a run is recorded as cancelled, though its waiting calls are not. */
  endedByDetaching(ended) {
    const before = this.path.findLast((entry) => entry !== ended && entry.type !== "result");
    return ended.status === "cancelled" && before?.type === "detached";
  }

  /** A late result also gets a row of its own, at the point where the model read it. */
  result(entry, call) {
    if (call.detached && !entry.late) return null; // It says only that the call is still running.
    call.stop(entry.interrupted ? this.lastAlive : entry.at);
    call.finish(entry);
    this.rows.set(entry.id, call.node);
    if (!entry.late) return null;
    const summary = [el("span.tool", entry.name), el("span.gist", "Result from the background"), el("span.state", call.label())];
    return this.fold(entry.id, ".call.late", summary, () => parts(entry.content, verbatim));
  }
}
