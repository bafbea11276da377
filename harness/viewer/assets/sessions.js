// The list of sessions, with its search, its filters and the inbox.

const PAGE = 50;
const MOST_LISTED = 1000;
const STILL_MS = 2000;
const SEARCH_AGAIN_MS = 5000;

class SessionList {
  limit = PAGE;
  isInbox = false;
  links = new Map();
  asked = 0;
  pointedAt = -Infinity;
  last = { query: "", at: -Infinity };
  note = el("p.note");

  /** `update()` brings the whole page up to date. */
  constructor(update) {
    const narrow = () => {
      this.limit = PAGE;
      update();
    };
    $("search").oninput = $("state").onchange = $("meta").oninput = narrow;
    for (const choice of [$("all"), $("inbox")]) {
      choice.onclick = () => {
        this.isInbox = choice === $("inbox");
        $("all").ariaPressed = !this.isInbox;
        $("inbox").ariaPressed = $("state").hidden = this.isInbox;
        narrow();
      };
    }
    this.more = button("", "Show more", () => {
      this.limit = Math.min(MOST_LISTED, this.limit * 2);
      update();
    });
    $("list").onpointermove = $("list").onpointerdown = () => (this.pointedAt = performance.now());
  }

  query() {
    const status = this.isInbox ? "" : $("state").value;
    const all = { search: $("search").value.trim(), status, where: metaFilter($("meta").value), inbox: this.isInbox };
    return { ...Object.fromEntries(Object.entries(all).filter(([, value]) => value)), limit: this.limit };
  }

  /** Returns the server's answer, unless there was no need to ask or a later one is on its way. */
  async refresh() {
    const query = this.query();
    const isSame = JSON.stringify(query) === this.last.query;
    if (isSame && query.search && performance.now() - this.last.at < SEARCH_AGAIN_MS) return null;
    const turn = ++this.asked;
    let answer;
    try {
      answer = await ask("sessions", query);
    } catch (error) {
      if (error.status !== 422) throw error;
      if (turn === this.asked) arrange($("list"), [Object.assign(this.note, { textContent: sentence(error.message) })]);
      this.last.query = "";
      return null;
    }
    if (turn !== this.asked) return null;
    this.last = { query: JSON.stringify(query), at: performance.now() };
    this.draw(answer, { isStill: isSame && performance.now() - this.pointedAt < STILL_MS });
    return answer;
  }

  /** Links are kept from one drawing to the next. While the list `isStill`, none moves away from under the pointer. */
  draw({ sessions, inbox, partial }, { isStill }) {
    $("views").hidden = inbox === null;
    setText($("waiting"), inbox ? `${inbox}${inbox === 100 ? "+" : ""}` : "");
    const links = new Map(sessions.map((item) => [item.thread, this.link(item)]));
    if (isStill) return;
    this.links = links;
    const isFull = sessions.length === this.limit;
    const isNarrowed = Object.keys(this.query()).some((name) => name !== "limit" && name !== "inbox");
    const none = isNarrowed ? "No session matches." : this.isInbox ? "Nothing waits for a person." : "No sessions.";
    const isCutShort = partial || (isFull && this.limit === MOST_LISTED);
    setText(this.note, isCutShort ? "Older sessions are left out. Filter to reach them." : sessions.length ? "" : none);
    arrange($("list"), [...links.values(), isFull && !isCutShort ? this.more : this.note]);
    this.mark(this.thread);
    const labels = [...new Set(sessions.flatMap((item) => labelsOf(item.meta)))].sort();
    drawIfChanged($("labels"), labels, () => labels.map((label) => el("option", label)));
  }

  link({ thread, title, status, updated, meta }) {
    const link = this.links.get(thread) ?? Object.assign(el("a"), { href: `#${new URLSearchParams({ thread })}` });
    drawIfChanged(link, [title, status, when(updated), meta], () => [
      el("b", title || thread),
      el("small", [title && thread, ...labelsOf(meta)].filter(Boolean).join(" · ")),
      el("span", badge(status), el("time", when(updated))),
    ]);
    return link;
  }

  mark(thread) {
    this.thread = thread;
    for (const [name, link] of this.links) link.ariaCurrent = name === thread;
  }
}

const isMetaValue = (text) => ["string", "number", "boolean"].includes(typeof parsed(text));

/** Each as `metaFilter` reads it, so text is quoted if it could be taken for something else. */
function labelsOf(meta = {}) {
  const isPlain = (value) => typeof value === "string" && !isMetaValue(value) && !/^$|^\s|\s$|,/.test(value);
  return Object.entries(meta).map(([key, value]) => `${key}=${isPlain(value) ? value : JSON.stringify(value)}`);
}

/** `tenant=acme, seat=4` as JSON text, or "" if it has no whole pair. */
function metaFilter(text) {
  const pairs = [...text.matchAll(/([^=,\s][^=,]*)=\s*("(?:[^"\\]|\\.)*"|[^,]+)/g)].map(([, key, value]) => [
    key.trim(),
    isMetaValue(value) ? value : JSON.stringify(value.trim()),
  ]);
  return pairs.length ? jsonObject(pairs) : "";
}
