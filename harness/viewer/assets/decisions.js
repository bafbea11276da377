// What follows the transcript: the calls that wait, and what this reader can do about them.

const SETTLE_MS = 600;
const cards = new Map(); // By thread and question. They outlast a visit to another session.

class Decisions {
  shown = []; // A card that has been decided stays here until all the others have.
  isSettling = false;
  check = null; // What the server said of running the session as it stands.
  isOverruled = false;
  resuming = 0;
  waits = el("div");
  notice = el("p.why");
  warning = el("div.card.warning");
  problem = Object.assign(el("p.problem"), { role: "alert" });
  resumeRow = el("div.note", action(".primary", "Resume", () => this.resume()));
  node = el("div");

  /** `page` has the reader's `rights` and any `trouble` with the server, and can `update` itself. */
  constructor(thread, transcript, page) {
    Object.assign(this, { thread, transcript, page });
  }

  /** Draw, after a `change` to the page. If a card has appeared or moved, the buttons are held for a moment. */
  draw(change) {
    if (!this.node.isConnected) return; // The reader has gone to another session.
    const before = new Map(this.shown.map((card) => [card, topOf(card.actions)]));
    const redraw = () => {
      change?.();
      this.layOut();
    };
    if (this.page.isExported) redraw();
    else followingTheEnd(redraw);
    const hasMoved = (card) => !(Math.abs(topOf(card.actions) - before.get(card)) < 2);
    if (!this.shown.some(hasMoved)) return;
    this.isSettling = true;
    this.layOut();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.isSettling = false;
      this.draw();
    }, SETTLE_MS);
  }

  layOut() {
    const { pending, waits, status, leaf, queued } = this.transcript;
    const { rights, trouble } = this.page;
    const isStopped = status === "paused" ? !waits.length : ["interrupted", "failed"].includes(status);
    const needsSomeone = pending.length > 0 || isStopped;
    const mayAct = !!rights && !rights.readOnly && !trouble?.isRefusal;
    if (!mayAct || trouble || !needsSomeone) this.check = null; // It may be another server that comes back.
    else this.checkOnce();
    const obstacle = this.check?.problem;

    const open = pending.map((asked) => this.cardFor(asked));
    if (!this.shown.some((card) => open.includes(card))) this.shown = [];
    this.shown = leaf ? [] : [...new Set([...this.shown, ...open])];
    const state = {
      mayAct: mayAct && (!obstacle || this.isOverruled),
      mayApprove: !!rights?.approve,
      isHeld: obstacle === undefined,
      isSettling: this.isSettling,
      queued: { count: queued, texts: this.check?.queued ?? [] },
    };
    for (const card of this.shown) card.show({ ...state, outcome: open.includes(card) ? "" : this.outcomeFor(card) });

    setText(this.notice, needsSomeone ? this.whyNoControls() : "");
    drawIfChanged(this.waits, waits, () => waits.map(waitLine));
    const mayOverrule = pending.length > 0 && !this.isOverruled;
    drawIfChanged(this.warning, [obstacle, mayOverrule], () => this.warningLines(obstacle, mayOverrule));
    const mayResume = isStopped && !pending.length && obstacle === "" && !this.resuming;
    const rows = [this.waits, obstacle && this.warning, ...this.shown.map((card) => card.node), mayResume && this.resumeRow];
    arrange(this.node, [...(leaf ? [] : rows.filter(Boolean)), this.notice, this.problem]);
  }

  whyNoControls() {
    const { rights, trouble, isExported } = this.page;
    if (this.transcript.leaf) return "This is an earlier branch. The session waits on its latest one.";
    if (isExported) return "This is a saved copy, so nothing can be decided or resumed here.";
    if (trouble) return `Nothing can be decided or resumed for now. ${trouble.cause}`;
    return rights?.readOnly ? "Your access is read-only, so you cannot decide or resume here." : "";
  }

  warningLines(obstacle, mayOverrule) {
    if (!obstacle) return [];
    const again = () => this.draw(() => (this.check = null));
    const overrule = () => this.draw(() => (this.isOverruled = true));
    return [
      el("h2", "This server cannot run this session"),
      el("p", sentence(obstacle)),
      el("p", "Nothing that is decided here takes effect until a program that can run the session resumes it."),
      el("div.actions", button("", "Check again", again), mayOverrule && action("", "Decide anyway", overrule)),
    ];
  }

  /** Asking takes a build, so it is done once for each time that the run stops or steering comes. */
  async checkOnce() {
    const { status, queued, entries } = this.transcript;
    const about = [status, queued, entries.findLast((entry) => entry.type === "run_ended")?.id].join();
    if (this.check?.about === about) return;
    const check = (this.check = { about });
    const answer = await ask("check", { thread: this.thread }, "{}").catch((error) => ({ problem: error.message }));
    this.draw(() => Object.assign(check, answer));
  }

  cardFor(asked) {
    const key = JSON.stringify([this.thread, asked]); // An id stays the same if an undecided question is reworded.
    if (!cards.has(key)) cards.set(key, new PendingCall(asked));
    return Object.assign(cards.get(key), { decide: (body) => this.decide(body) });
  }

  outcomeFor({ asked }) {
    const isAbout = ({ type, pending }) => type === "decision" && pending.call_id === asked.call_id && (pending.reason ?? "") === asked.reason;
    const decision = this.transcript.entries.findLast(isAbout);
    return decision ? outcomeOf(decision) : "This call no longer waits.";
  }

  async decide(body) {
    const canRun = this.check?.problem === "";
    await ask("decide", { thread: this.thread }, body);
    if (canRun) await this.resume({ afterLastDecision: true });
    else await this.page.update();
  }

  async resume({ afterLastDecision = false } = {}) {
    this.resuming++;
    this.problem.textContent = "";
    this.draw();
    try {
      const others = afterLastDecision ? (await ask("session", { thread: this.thread, limit: 1 })).interrupts : [];
      if (!others.length) {
        const runId = `viewer-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
        const response = await send("run", {}, JSON.stringify({ threadId: this.thread, runId, messages: [] }));
        await response.body.cancel(); // The run goes on without this reader.
      }
    } catch (error) {
      this.problem.textContent = `The run was not resumed. ${sentence(error.message)}`;
      this.check = null;
    }
    await this.page.update();
    this.resuming--;
    this.draw();
  }
}

function waitLine({ name, signal, until }) {
  const what = signal ? ` waits for the signal “${signal}”` : " sleeps";
  return el("div.card.wait", el("span.tool", name), what, until && ` until ${when(until)}`);
}
