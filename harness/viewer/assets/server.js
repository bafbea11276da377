// Talking to the server that the page came from.

const TOKEN_KEY = `token ${location.pathname}`; // Every tab of this app shares it, so a session's link works in any.
const GIVE_UP_MS = 60_000;

const savedToken = () => localStorage.getItem(TOKEN_KEY);
const saveToken = (token) => localStorage.setItem(TOKEN_KEY, token);
const forgetToken = () => localStorage.removeItem(TOKEN_KEY);

/** A GET, or with a `body` of JSON text, a POST. An error has the response's `status`, if there was one. */
async function send(path, query, body) {
  const token = savedToken();
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), GIVE_UP_MS);
  const request = { headers, signal: stop.signal, ...(body && { method: "POST", body }) };
  let response;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, request);
  } catch {
    throw new Error("the server cannot be reached");
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return response;
  const { error = `the server answered ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

async function ask(path, query, body) {
  return (await send(path, query, body)).json();
}

/** An object from pairs of a name and JSON text. Parsing that text would round a long number. */
function jsonObject(pairs) {
  return `{${pairs.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
}

/** What some JSON text stands for, or undefined if it is not JSON. */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
