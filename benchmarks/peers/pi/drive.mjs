// pi-durable on its SQLite storage, as it comes: it commits every step, but does not sync each commit.
// This takes the options of ../common.py, less those for skills, and prints the same figures.
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { createModels, createProvider } from "@earendil-works/pi-ai";
import { openAICompletionsApi } from "@earendil-works/pi-ai/api/openai-completions.lazy";
import { AssistantEntry, createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { openNodeSqliteStorage } from "@earendil-works/pi-durable/storage/sqlite/node";

const SYSTEM = "You are a careful worker. Call the work tool until the job is done.";
const PADDING = "lorem ipsum dolor sit amet consectetur adipiscing elit sed do ".repeat(40);
const AGENT = { model: { provider: "mock", modelId: "mock" }, instructions: SYSTEM };

const work = defineTool({
  name: "work",
  description: "Carry out one step of the job.",
  parameters: {
    type: "object",
    properties: {
      step: { type: "string", description: "The step number." },
      note: { type: "string", description: "A remark." },
    },
    required: ["step", "note"],
  },
  execute: async ({ step }) => ({ output: [{ type: "text", text: `RESULT-${step} ${PADDING}`.slice(0, 2048) }] }),
});

function modelsAt(baseUrl) {
  const model = {
    id: "mock",
    name: "mock",
    api: "openai-completions",
    provider: "mock",
    baseUrl,
    reasoning: false,
    input: ["text"],
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
    contextWindow: 10_000_000,
    maxTokens: 4000,
  };
  const auth = { apiKey: { name: "mock", resolve: async () => ({ auth: { apiKey: "mock" } }) } };
  const models = createModels();
  models.setProvider(createProvider({ id: "mock", name: "mock", baseUrl, auth, api: openAICompletionsApi(), models: [model] }));
  return models;
}

async function build(url, folder) {
  const registry = createRegistry();
  registry.install(defineExtension({ name: "job", tools: [work] }));
  const storage = await openNodeSqliteStorage(join(folder, "sessions.db"));
  return Harness.open(storage, { models: modelsAt(url), registry }, context);
}

// The first session is the root conversation, which a later process finds again.
async function run(harness, number, prompt) {
  const conversation = number
    ? await harness.createConversation({ ownership: { kind: "ownerless" }, agent: AGENT }, context)
    : await harness.root(context, { agent: AGENT });
  const submission = await conversation.submit({ type: "input", content: prompt }, context);
  const settled = await submission.wait(context);
  if (settled.status !== "done") throw new Error(JSON.stringify(settled));
  const answer = await conversation.commit((tx) => tx.entry(AssistantEntry, settled.answer), context);
  if (!answer.model[0].content.at(-1).text.endsWith("DONE")) throw new Error("the job was not finished");
}

// On Linux this is the clock of Python's time.monotonic, by which the mock logs its requests.
const now = () => Number(process.hrtime.bigint()) / 1e9;

const text = { type: "string" };
const options = { url: text, dir: text, sessions: { ...text, default: "1" }, "warmup-url": text, second: { type: "boolean" } };
const { values: cfg } = parseArgs({ options });
mkdirSync(cfg.dir, { recursive: true });
if (cfg["warmup-url"]) {
  const scratch = mkdtempSync(join(dirname(cfg.dir), "warm"));
  const warm = await build(cfg["warmup-url"], scratch);
  await run(warm, 0, "Warm up.");
  await warm.close(context);
  rmSync(scratch, { recursive: true });
}
const began = now();
const harness = await build(cfg.url, cfg.dir);
if (cfg.second) await run(harness, -1, "Do the job.");
const built = now();
await Promise.all(Array.from({ length: Number(cfg.sessions) }, (_, number) => run(harness, number, "Do the job.")));
const ended = now();
await harness.close(context);
const memory = Number(readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/)[1]) / 1024;
console.log(JSON.stringify({ began, built, ended, memory }));
