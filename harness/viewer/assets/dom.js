// Building blocks. Session text only ever becomes text nodes: the page's policy forbids parsing strings as HTML.

const $ = (id) => document.getElementById(id);
const count = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" }).format;
const when = (at) => date(at * 1000);
const duration = (s) => (s < 1 ? `${Math.round(s * 1000)} ms` : s < 120 ? `${s.toFixed(1)} s` : `${Math.round(s / 60)} min`);
const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
const badge = (status) => el(`span.badge.${status}`, status);
const verbatim = (text) => el("pre", text);
const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.?!]$/, "$&.");

/** el("p.note", "text", child): children that are false, null or "" are left out. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function button(spec, label, onclick) {
  return Object.assign(el(`button${spec}`, label), { onclick });
}

function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const drawnFor = new WeakMap();

/** Drawing again loses the focus, a selection and a click in progress, so it is done only for another `state`. */
function drawIfChanged(node, state, children) {
  const text = JSON.stringify(state);
  if (drawnFor.get(node) === text) return;
  drawnFor.set(node, text);
  node.replaceChildren(...children());
}

/** Make these the children of a node. The one that has the focus is never moved, since it would lose that. */
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next || child.contains(document.activeElement)) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** A disclosure whose body is built when it is opened, which keeps long sessions light. */
function fold(spec, summary, body, isOpen = false) {
  const node = Object.assign(el(`details${spec}`, el("summary", summary)), { open: isOpen });
  const build = () => node.open && node.children.length === 1 && node.append(el("div.body", body()));
  node.ontoggle = build;
  build();
  return node;
}

/** A reply's text, from the tree that `markup.py` made of it if it has any Markdown. */
function prose(text, tree) {
  if (tree) return el("div.prose", tree.map(markupNode));
  return text?.trim() && el("p", text.trim());
}

function markupNode(item) {
  if (typeof item === "string") return item;
  const [tag, detail, ...children] = item;
  const node = el(tag, children.map(markupNode));
  if (detail && tag === "li") node.value = detail;
  if (detail && tag === "pre") node.dataset.language = detail;
  if (detail && (tag === "th" || tag === "td")) node.style.textAlign = detail;
  return tag === "table" ? el("div.wide", node) : node;
}

/** The text and files of a message or a result. */
function parts(content, text) {
  return content.flatMap((part) => {
    if (typeof part === "string") return text(part);
    if (!part.data) return el("span.file", part.name || part.media_type);
    const src = `data:${part.media_type};base64,${part.data.replaceAll("-", "+").replaceAll("_", "/")}`;
    return Object.assign(el("img"), { src, alt: part.name || "image" });
  });
}

/** The text with the characters that hide or reorder others spelled out. */
function spelledOut(text) {
  const hiding = /[\0-\x08\x0b-\x1f\u200b\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hiding, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function fields(values) {
  return el("dl", Object.entries(values).flatMap(([name, value]) => [el("dt", spelledOut(name)), el("dd", spelledOut(value))]));
}
