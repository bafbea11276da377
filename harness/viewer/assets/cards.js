// The card of one call that waits for a person. It is made once, so that what they have typed in it stays.

/** A button that acts on the session. It keeps the focus while it is held, which a disabled one would not. */
function action(spec, label, work) {
  return button(spec, label, ({ currentTarget, detail }) => {
    const isSecondClick = detail > 1; // The first may have been meant for whatever was here before.
    if (currentTarget.ariaDisabled !== "true" && !isSecondClick) work();
  });
}

class PendingCall {
  editors = null; // While the arguments are being edited: for each, its box and the text that the box began with.
  isSent = false;
  decide = null; // Whoever shows the card sets this. It commits a verdict, which is given as JSON text.
  steering = el("div.queued");
  limits = el("p.why", "You may deny this call, but you do not have the right to approve it.");
  outcome = Object.assign(el("p.outcome"), { role: "status" });
  problem = Object.assign(el("p.problem"), { role: "alert" });

  constructor(asked) {
    Object.assign(this, { asked, isQuestion: asked.kind === "question" });
    const hint = this.isQuestion ? "Your answer" : "Reason, if you deny";
    this.input = Object.assign(el("input"), { placeholder: hint, ariaLabel: hint });
    this.input.onkeydown = ({ key, isComposing }) => {
      if (key === "Enter" && !isComposing && this.isQuestion) this.submit(true);
    };
    this.edit = button("", "Edit", () => this.toggleEditing());
    this.no = action("", "Deny", () => this.submit(false));
    this.yes = action(".primary", this.isQuestion ? "Answer" : "Approve", () => this.submit(true));
    this.actions = el("div.actions");
    const unsaid = Object.entries(asked.arguments).filter(([, value]) => !this.isQuestion || value !== asked.reason);
    this.shown = fields(Object.fromEntries(unsaid));
    this.values = el("div.values", unsaid.length && this.shown);
    this.node = el(
      "div.card.ask",
      el("h2", this.isQuestion ? "Question from " : "Approval for ", el("span.tool", asked.name)),
      asked.agents.length && el("p.asker", "Asked by the sub-agent ", el("b", asked.agents.join(" › "))),
      asked.reason !== `${asked.name} needs approval` && el("p", spelledOut(asked.reason)),
      this.values,
      this.steering,
      this.limits,
      this.actions,
      this.outcome,
      this.problem,
    );
  }

  /** `isHeld` suspends the controls, and `isSettling` only the pointer's use of them. */
  show(state) {
    this.state = state;
    const { mayAct, mayApprove, isHeld, isSettling, outcome = "", queued } = state;
    // A card that has been decided keeps its height, so that no other one moves under the pointer.
    if (outcome && !this.outcome.textContent) this.node.style.minHeight = `${this.node.offsetHeight}px`;
    if (!outcome) this.node.style.minHeight = "";
    this.node.classList.toggle("decided", !!outcome);
    setText(this.outcome, outcome);

    const hasControls = mayAct && !outcome;
    const mayEdit = mayApprove && !this.isQuestion && Object.keys(this.asked.arguments).length > 0;
    if (this.editors && (outcome || !mayEdit)) this.toggleEditing();
    const controls = [this.input, mayEdit && this.edit, this.no, (mayApprove || this.isQuestion) && this.yes];
    arrange(this.actions, hasControls ? controls.filter(Boolean) : []);
    this.no.ariaDisabled = this.yes.ariaDisabled = isHeld || isSettling || this.isSent;
    this.limits.hidden = !hasControls || mayApprove || this.isQuestion;
    drawIfChanged(this.steering, queued, () => steeringLines(queued));
  }

  toggleEditing() {
    this.editors = this.editors ? null : Object.entries(this.asked.arguments).map(([name, value]) => {
      const box = Object.assign(el("textarea"), { value, ariaLabel: name, spellcheck: false });
      box.rows = Math.min(12, value.split("\n").length + Math.floor(value.length / 80));
      return { name, box, before: box.value }; // A box changes line endings, which is no edit of the person's.
    });
    const boxes = this.editors?.flatMap(({ name, box }) => [el("dt", spelledOut(name)), el("dd", box)]);
    this.values.replaceChildren(boxes ? el("dl", boxes) : this.shown);
    this.edit.textContent = this.editors ? "Undo edits" : "Edit";
    this.yes.textContent = this.editors ? "Approve as edited" : "Approve";
    this.editors?.[0].box.focus();
  }

  /** Text stays text, even if it looks like JSON. Any other argument must still be JSON. */
  edits() {
    const changed = (this.editors ?? []).filter(({ box, before }) => box.value !== before);
    return changed.map(({ name, box }) => {
      if (!this.asked.in_json.includes(name)) return [name, JSON.stringify(box.value)];
      if (parsed(box.value) === undefined) throw new Error(`${name} is not valid JSON.`);
      return [name, box.value];
    });
  }

  verdict(approved) {
    const text = approved && !this.isQuestion ? "" : this.input.value.trim();
    if (approved && this.isQuestion && !text) throw new Error("Type an answer, or choose Deny to give none.");
    const pairs = Object.entries({ callId: this.asked.id, approved, text }).map(([name, value]) => [name, JSON.stringify(value)]);
    const edits = approved ? this.edits() : [];
    return jsonObject(edits.length ? [...pairs, ["arguments", jsonObject(edits)]] : pairs);
  }

  async submit(approved) {
    if (this.isSent || this.state.isHeld) return;
    try {
      const body = this.verdict(approved);
      this.isSent = true;
      this.problem.textContent = "";
      this.show(this.state);
      await this.decide(body);
    } catch (error) {
      const isInDoubt = this.isSent && !(error.status < 500);
      const advice = isInDoubt ? " The decision may not have been stored. It is safe to send it again." : "";
      this.problem.textContent = sentence(error.message) + advice;
      this.isSent = false;
      this.show(this.state);
    }
  }
}

/** `texts` is empty if the server keeps them back, since the host's middleware has yet to see them. */
function steeringLines({ count, texts }) {
  if (!count) return [];
  const heading = `${plural(count, "message")} came in meanwhile, which the model will read after this decision`;
  return [el("p", heading, texts.length ? ":" : "."), ...texts.map((text) => el("blockquote", spelledOut(text)))];
}
