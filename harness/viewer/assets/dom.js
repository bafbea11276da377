// Building blocks. Session text only ever becomes text nodes: the page's policy forbids parsing strings as HTML.

const $ = (id) => document.getElementById(id);
const count = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" }).format;
const when = (at) => date(at * 1000);
const duration = (s) => (s < 1 ? `${Math.round(s * 1000)} ms` : s < 120 ? `${s.toFixed(1)} s` : `${Math.round(s / 60)} min`);
const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
const badge = (status) => el(`span.badge.${status}`, status);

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

/** A disclosure whose body is built when it is opened, which keeps long sessions light. */
function fold(spec, summary, body) {
  const node = el(`details${spec}`, el("summary", summary));
  node.ontoggle = () => node.open && node.children.length === 1 && node.append(el("div.body", body()));
  return node;
}

/** Fenced code, code spans, bold and headings. Links and images stay as they were written. */
function prose(text) {
  const inline = (piece, i) => {
    if (i % 2 === 0) return piece;
    if (piece[0] === "`") return el("code", piece.slice(1, -1));
    return el("strong", piece[0] === "#" ? piece.replace(/^#+ /, "") : piece.slice(2, -2));
  };
  const block = (piece, i) => {
    if (i % 2) return el("pre", piece.replace(/^\n|\n$/g, ""));
    return piece.trim() && el("p", piece.trim().split(/(`[^`\n]+`|\*\*[^*\n]+\*\*|^#{1,6} .+)/m).map(inline));
  };
  return text.split(/^ {0,3}```[\w+-]*$/m).map(block);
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

/** A call's arguments. Characters that hide or reorder text are spelled out. */
function fields(values) {
  const hiding = /[\0-\x08\x0b-\x1f\u200b\u202a-\u202e\u2066-\u2069]/g;
  const plain = (text) => text.replace(hiding, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
  return el("dl", Object.entries(values).flatMap(([name, value]) => [el("dt", plain(name)), el("dd", plain(value))]));
}
