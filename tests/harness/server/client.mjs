// Drives the app with the official client, which checks each event against the protocol, and prints what it saw.
import { HttpAgent } from "@ag-ui/client";

const [url] = process.argv.slice(2);
const seen = {};
const agent = new HttpAgent({ url, threadId: "t", headers: { authorization: "Bearer sesame" } });
const say = (content) => agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
const note = (step) => (seen[step] = agent.messages.map((m) => [m.role, m.content || m.toolCalls[0].function.name]));

say("Refund me");
await agent.runAgent({}, { onRunStartedEvent: ({ event, input }) => void (seen.versions = [event.protocolVersion, input.protocolVersion]) });
seen.interrupts = agent.pendingInterrupts.map((interrupt) => interrupt.metadata);
const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } }));
await agent.runAgent({ resume });
note("approved");

say("Stumble");
await agent.runAgent();
note("retried");

say("Take your time");
await agent.runAgent({ runId: "slow" }, { onTextMessageContentEvent: () => agent.abortRun() });
const release = () => fetch(new URL("/release", url)).then(() => {});
await agent.runAgent({ runId: "slow" }, { onRunStartedEvent: release });
note("rejoined");

const { messages } = await (await fetch(new URL("session?thread=t&limit=4", url), { headers: agent.headers })).json();
await agent.runAgent({ forwardedProps: { regenerate: messages[3].id } });
note("regenerated");
say("Walk");
await agent.runAgent({ forwardedProps: { edit: messages[0].id } });
note("edited");

say("Fail");
await agent.runAgent({}, { onRunErrorEvent: ({ event }) => void (seen.error = event.code) });
console.log(JSON.stringify(seen));
