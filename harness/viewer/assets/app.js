// The page itself. An exported file carries its data; a served page asks its server, once a second.

const exported = JSON.parse($("data").textContent);
const POLL_MS = 1000;
const PAGE = 50;
let current = null; // The transcript on show.
let thread = null;
let tab = "transcript";
let listing = { limit: PAGE, drawn: "", readOnly: true, approve: false };

async function ask(path, query, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const request = { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, request);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(error), { status: response.status });
}

function open(name) {
  const fetched = async (agent, after) => {
    try {
      return await (await ask("entries", { thread: name, agent, after })).json();
    } catch (error) {
      if (!agent || error.status !== 404) throw error; // A sub-agent has no session until it starts.
    }
  };
  const carried = (agent, after) => !after && exported.records[agent || name];
  thread = name;
  current = name === null ? null : new Transcript(exported ? carried : fetched);
  if (current) current.onbranch = drawPanels;
  document.title = $("name").textContent = name ?? "Choose a session";
  document.body.classList.toggle("reading", !!current);
  $("bar").hidden = !current;
  $("turns").replaceChildren(current?.node ?? "");
  for (const id of ["status", "totals", "pending", "steps", "snapshot"]) $(id).replaceChildren();
  $("pending").dataset.drawn = "";
}

async function refresh() {
  const [shown, box] = [current, $("scroller")];
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 80;
  const first = !shown?.entries.length;
  if (!(await shown?.refresh()) || shown !== current) return;
  document.title = $("name").textContent = shown.title || thread;
  $("status").replaceChildren(badge(shown.status));
  $("switch").hidden = document.querySelector("[data-tab=snapshot]").hidden = !shown.inspect;
  drawPanels();
  if (tab === "transcript" && !exported && (first || atEnd)) box.scrollTop = box.scrollHeight;
}

function drawPanels() {
  $("totals").replaceChildren(...totals(current));
  for (const choice of $("tabs").children) {
    choice.ariaSelected = choice.dataset.tab === tab;
    $(choice.dataset.tab).hidden = choice.dataset.tab !== tab;
  }
  const builds = `${current.leaf} ${Object.keys(current.builds)}`;
  if (tab === "steps") $("steps").replaceChildren(...stepsPanel(current, jumpTo));
  if (tab === "snapshot" && (!$("snapshot").firstChild || $("snapshot").dataset.drawn !== builds)) {
    $("snapshot").dataset.drawn = builds;
    $("snapshot").replaceChildren(...snapshotPanel(current));
  }
  drawPending();
}

function jumpTo(id) {
  tab = "transcript";
  drawPanels();
  const row = current.rows.get(id);
  // Rows off screen have a guessed height. Those above must take their real one first, or they push this one away.
  for (let near = row, left = 40; near && left--; near = near.previousElementSibling) near.style.contentVisibility = "visible";
  row.scrollIntoView({ block: "center" });
  row.animate({ background: ["var(--tint)", "transparent"] }, 1500);
}

function drawPending() {
  const [name, { pending, waits, status, leaf }] = [thread, current];
  const mayAct = !exported && !listing.readOnly;
  const state = JSON.stringify([pending, waits, status, leaf, mayAct, listing.approve]);
  if ($("pending").dataset.drawn === state) return; // Drawing again would lose what was being typed.
  $("pending").dataset.drawn = state;
  const resume = async () => {
    const response = await ask("run", {}, { threadId: name, runId: `viewer-${Date.now()}`, messages: [] });
    await response.body.cancel(); // The run goes on without this reader.
  };
  const card = (item) => {
    const question = item.kind === "question";
    const hint = question ? "Your answer" : "Reason, if you deny";
    const input = Object.assign(el("input"), { placeholder: hint, ariaLabel: hint });
    const decide = (approved) => async () => {
      await ask("decide", { thread: name }, { callId: item.id, approved, text: approved && !question ? "" : input.value });
      if (!(await (await ask("session", { thread: name })).json()).interrupts.length) await resume();
    };
    const yes = (question || listing.approve) && action(".primary", question ? "Answer" : "Approve", decide(true));
    const actions = [input, action("", "Deny", decide(false)), yes];
    const heading = el("h2", question ? "Question from " : "Approval for ", el("span.tool", item.name));
    const reason = item.reason !== `${item.name} needs approval` && el("p", item.reason);
    return el("div.card.ask", heading, reason, fields(item.arguments), mayAct && el("div.actions", actions));
  };
  const isStopped = status === "paused" ? !waits.length : ["interrupted", "failed"].includes(status);
  const stalled = mayAct && !pending.length && isStopped;
  const cards = stalled ? [el("div.note", action(".primary", "Resume", resume))] : pending.map(card);
  $("pending").replaceChildren(...(leaf ? [] : [...waits.map(waitLine), ...cards]));
}

function waitLine({ name, signal, until }) {
  const what = signal ? ` waits for the signal “${signal}”` : " sleeps";
  return el("div.card.wait", el("span.tool", name), what, until && ` until ${when(until)}`);
}

function action(spec, label, work) {
  return button(spec, label, async ({ target }) => {
    target.disabled = true;
    const failure = await work().catch((error) => error);
    await update();
    target.disabled = false;
    if (failure) $("pending").append(el("p.problem", failure.message));
  });
}

async function drawList() {
  const [prefix, { limit }] = [$("filter").value, listing];
  const { sessions, readOnly, approve } = await (await ask("sessions", { prefix, limit })).json();
  const drawn = JSON.stringify([sessions, thread, limit]);
  Object.assign(listing, { readOnly, approve });
  if (prefix !== $("filter").value || drawn === listing.drawn) return;
  listing.drawn = drawn;
  const links = sessions.map((item) => {
    const link = el("a", el("b", item.title || item.thread), el("span", badge(item.status), el("time", when(item.updated))));
    return Object.assign(link, { href: `#${new URLSearchParams({ thread: item.thread })}`, ariaCurrent: item.thread === thread });
  });
  const more = () => {
    listing.limit = Math.min(1000, limit * 2);
    update();
  };
  const last = sessions.length === limit && limit < 1000 ? button("", "Show more", more) : "";
  $("list").replaceChildren(...links, sessions.length ? last : el("p.note", "No sessions."));
}

async function update() {
  try {
    if (!exported) await drawList();
    await refresh();
    $("problem").hidden = true;
  } catch (error) {
    const hint = error.status === 401 ? " Sign in, or open the link that the server printed." : "";
    Object.assign($("problem"), { hidden: false, textContent: `Cannot update: ${error.message}.${hint}` });
  }
}

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    sessionStorage.setItem("token", place.get("token"));
    place.delete("token");
    history.replaceState(null, "", `#${place}`);
  }
  open(place.get("thread"));
  return update();
}

async function poll() {
  if (!document.hidden) await update();
  setTimeout(poll, POLL_MS);
}

for (const choice of $("tabs").children) {
  choice.onclick = () => {
    tab = choice.dataset.tab;
    drawPanels();
    $("scroller").scrollTop = 0;
  };
}
$("reveal").onchange = () => document.body.classList.toggle("reveal", $("reveal").checked);
if (exported) {
  open(exported.thread);
  update();
} else {
  $("sessions").hidden = $("back").hidden = false;
  $("filter").oninput = update;
  addEventListener("hashchange", route);
  route().then(() => setTimeout(poll, POLL_MS));
}
