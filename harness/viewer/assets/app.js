// The page itself. An exported file carries its data; a served page asks its server, once a second.

const exported = JSON.parse($("data").textContent);
const POLL_MS = 1000;
const SILENCE_MS = 5000;
/** `trouble` has the `cause` for which the page is not up to date, and whether the server's answer `isRefusal`. */
const page = { isExported: !!exported, rights: null, trouble: null, update };
const list = exported ? null : new SessionList(update);
let current = null; // The session on show: its thread, its transcript and its decisions.
let tab = "transcript";
let updates = 0;
let lastFinished = 0;

function loaderFor(thread) {
  if (exported) return (agent, after) => !after && exported.records[agent || thread];
  return async (agent, after) => {
    try {
      return await ask("entries", { thread, agent, after });
    } catch (error) {
      if (!agent || error.status !== 404) throw error; // A sub-agent has no session until it starts.
    }
  };
}

function open(thread) {
  current = null;
  if (thread !== null) {
    const transcript = new Transcript(loaderFor(thread));
    const decisions = new Decisions(thread, transcript, page);
    transcript.onbranch = () => decisions.draw(drawPanels);
    current = { thread, transcript, decisions };
  }
  list?.mark(thread);
  showTab("transcript"); // That is where a call waits for a decision.
  document.title = $("name").textContent = thread ?? "Choose a session";
  document.body.classList.toggle("reading", !!current);
  $("bar").hidden = !current;
  $("turns").replaceChildren(current?.transcript.node ?? "");
  $("pending").replaceChildren(current?.decisions.node ?? "");
  for (const id of ["status", "totals", "steps", "snapshot"]) drawIfChanged($(id), null, () => []);
}

async function refresh() {
  if (!current) return;
  const { thread, transcript, decisions } = current;
  await transcript.refresh((takeIn) => {
    decisions.draw(() => {
      if (!takeIn()) return;
      document.title = $("name").textContent = transcript.title || thread;
      $("switch").hidden = document.querySelector("[data-tab=snapshot]").hidden = !transcript.inspect;
      drawPanels();
    });
  });
}

function drawPanels() {
  if (!current) return;
  const { transcript } = current;
  drawIfChanged($("status"), transcript.status ?? null, () => (transcript.status ? [badge(transcript.status)] : []));
  const sums = totals(transcript);
  drawIfChanged($("totals"), sums, () => sums.map((text) => el("span", text)));
  if (tab === "steps") drawSteps($("steps"), transcript, jumpTo);
  if (tab === "snapshot") drawSnapshots($("snapshot"), transcript);
}

/** Each panel scrolls by itself and stays laid out, so it keeps its place. */
function showTab(name) {
  tab = name;
  for (const choice of $("tabs").children) {
    choice.ariaSelected = choice.dataset.tab === tab;
    $(choice.dataset.tab).classList.toggle("away", choice.dataset.tab !== tab);
  }
  drawPanels();
}

function jumpTo(id) {
  showTab("transcript");
  goTo(current.transcript.rows.get(id));
}

function report(trouble) {
  const change = () => {
    page.trouble = trouble;
    const top = topOf($("transcript"));
    setText($("problem"), trouble ? `This page is not up to date. ${trouble.cause}` : "");
    $("signin").hidden = !trouble?.needsToken;
    $("signout").hidden = page.isExported || !savedToken();
    const pushed = topOf($("transcript")) - top; // By the header, which has grown or shrunk.
    if (pushed) $("transcript").scrollTop += pushed;
  };
  if (current) current.decisions.draw(change);
  else change();
}

function troubleFrom({ status, message }) {
  const advice = status === 401 ? " Sign in again, or open the link that the server printed." : "";
  return { cause: sentence(message) + advice, isRefusal: status >= 400 && status < 500 && status !== 429, needsToken: status === 401 };
}

async function refreshList() {
  const answer = await list?.refresh();
  if (answer) page.rights = { readOnly: answer.readOnly, approve: answer.approve };
}

async function update() {
  const turn = ++updates;
  const warn = () => turn > lastFinished && report({ cause: "The server is not answering." });
  const timer = setTimeout(warn, SILENCE_MS);
  const results = await Promise.allSettled([refreshList(), refresh()]);
  clearTimeout(timer);
  if (turn < lastFinished) return;
  lastFinished = turn;
  const failure = results.find(({ status }) => status === "rejected");
  report(failure ? troubleFrom(failure.reason) : null);
}

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    saveToken(place.get("token"));
    place.delete("token");
    history.replaceState(null, "", `#${place}`);
  }
  open(place.get("thread"));
  return update();
}

/** It takes the token, or the whole link that has it. */
function signIn(event) {
  event.preventDefault();
  const typed = $("token").value.trim();
  saveToken(new URLSearchParams(typed.split("#")[1]).get("token") ?? typed);
  $("token").value = "";
  update();
}

async function poll() {
  if (!document.hidden) await update();
  setTimeout(poll, POLL_MS);
}

for (const choice of $("tabs").children) choice.onclick = () => showTab(choice.dataset.tab);
$("reveal").onchange = () => document.body.classList.toggle("reveal", $("reveal").checked);
if (exported) {
  open(exported.thread);
  update();
} else {
  $("sessions").hidden = $("back").hidden = false;
  $("signin").onsubmit = signIn;
  $("signout").onclick = () => {
    forgetToken();
    location.reload();
  };
  addEventListener("hashchange", route);
  route().then(() => setTimeout(poll, POLL_MS));
}
