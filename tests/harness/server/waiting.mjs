// The official client talks past a call that waits, and then gets its late result. Another rejoins from the start.
import { HttpAgent } from "@ag-ui/client";

const [url] = process.argv.slice(2);
const seen = { notes: [] };
const agent = new HttpAgent({ url, threadId: "t" });
const shown = ({ messages }) => messages.map((m) => [m.role, m.content || m.toolCalls[0].function.name]);
agent.subscribe({ onCustomEvent: ({ event }) => void seen.notes.push(event.value.text) });

for (const content of ["Export.", "Well?"]) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  const { result } = await agent.runAgent();
  seen[content] = [result.status, result.waits.length, agent.pendingInterrupts.length];
}
await fetch(new URL("/finish", url));
agent.addMessage({ id: crypto.randomUUID(), role: "user", content: "And now?" });
await agent.runAgent();
seen.late = shown(agent);

const other = new HttpAgent({ url: `${url}?after=0`, threadId: "t" });
await other.runAgent();
seen.rejoined = shown(other);
console.log(JSON.stringify(seen));
