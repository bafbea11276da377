"""Each framework, as a function that gives `run(session_id, prompt)`, on its defaults or tuned for cost.

Tuning uses only a framework's own settings. Each then caches, hides all tools but the everyday ones, and previews
results of over 6,000 characters. The script never finds what it needs in a preview, so shrinking those further would
flatter any framework, and would measure nothing.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from workloads import EVERYDAY, Workload

MODEL, SYSTEM = "claude-sonnet-5-6", "You are a careful coding agent."
TOOLS_A_SEARCH = 2  # For the tuned peers, in place of their five. Ours gives about as many schemas.
Run = Callable[[str, str], Awaitable[object]]


def harness(work: Workload, tuned: bool = False) -> Run:
    from durable import Tuning
    from harness import Harness, Instructions, Tool
    from resolvers import code, fs

    options = {}
    if tuned:
        everyday = [spec["name"] for spec in EVERYDAY]
        options = {"tool_budget": 0, "pin_tools": everyday, "tuning": Tuning(preview_chars=1000)}  # As pydantic-ai's.
    h = Harness.new(
        model=f"anthropic/{MODEL}",
        tools=[Tool(*spec) for spec in _tools(work)],
        skills=[fs.skills(work.folder / "skills")],
        instructions=[code.instructions(Instructions(content=SYSTEM))],
        store="memory://",
        **options,
    )
    return lambda session_id, prompt: h.agent(session_id, work.folder).run(prompt)


def deepagents(work: Workload, tuned: bool = False) -> Run:
    """On its defaults a session never sees an edited skill. Tuned, it asks for the skills again at each run."""
    from deepagents import GeneralPurposeSubagentProfile, HarnessProfile, create_deep_agent, register_harness_profile
    from deepagents.backends import FilesystemBackend
    from deepagents.middleware import FilesystemMiddleware
    from langchain.agents.middleware.tool_search import BM25ToolRetriever, ToolSearchMiddleware
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import StructuredTool
    from langgraph.checkpoint.memory import InMemorySaver

    backend = FilesystemBackend(root_dir=work.folder, virtual_mode=True)
    middleware = []
    if tuned:
        files = FilesystemMiddleware(backend=backend, tool_token_limit_before_evict=1500, tools=["read_file", "grep"])
        middleware.append(files)
        no_delegation = HarnessProfile(general_purpose_subagent=GeneralPurposeSubagentProfile(enabled=False))
        register_harness_profile(f"anthropic:{MODEL}", no_delegation)
    if tuned and work.catalog:
        retriever = BM25ToolRetriever(k=TOOLS_A_SEARCH)
        middleware.append(
            ToolSearchMiddleware(retriever=retriever, searchable_tools=_catalog(work), loading="dispatch")
        )
    agent = create_deep_agent(
        ChatAnthropic(model=MODEL, max_tokens=4000),
        [StructuredTool(name=n, description=d, args_schema=s, func=f) for n, d, s, f in _tools(work)],
        system_prompt=SYSTEM,
        middleware=middleware,
        backend=backend,
        skills=["/skills/"] if _has_skills(work) else None,
        checkpointer=InMemorySaver(),
    )
    reload = {"skills_metadata": None} if tuned and _has_skills(work) else {}
    return lambda session_id, prompt: agent.ainvoke(
        {"messages": [{"role": "user", "content": prompt}], **reload}, {"configurable": {"thread_id": session_id}}
    )


def pydantic_ai(work: Workload, tuned: bool = False) -> Run:
    from pydantic_ai import Agent, Tool
    from pydantic_ai.capabilities import Caching, LocalWorkspace, ToolSearch
    from pydantic_ai.usage import UsageLimits
    from pydantic_ai_harness import Skills
    from pydantic_ai_harness.tool_output_limits import Band, LocalFileOverflowStore, Spill, ToolOutputLimits

    capabilities = [LocalWorkspace(work.folder), Skills("skills")] if _has_skills(work) else []
    if tuned:
        store = LocalFileOverflowStore(base_dir=work.folder / "results")
        capabilities += [Caching(), ToolOutputLimits(bands=[Band(over=6000, action=Spill())], store=store)]
    if tuned and work.catalog:
        capabilities.append(ToolSearch(strategy="keywords", max_results=TOOLS_A_SEARCH, tools=_catalog(work)))
    agent = Agent(
        f"anthropic:{MODEL}",
        instructions=SYSTEM,
        tools=[Tool.from_schema(function, name, about, schema) for name, about, schema, function in _tools(work)],
        capabilities=capabilities,
        model_settings={"max_tokens": 4000},
    )
    histories = defaultdict(list)

    async def run(session_id: str, prompt: str) -> None:
        limits = UsageLimits(request_limit=200)
        result = await agent.run(prompt, message_history=histories[session_id], usage_limits=limits)
        histories[session_id] = result.all_messages()

    return run


def _tools(work: Workload) -> list[tuple]:
    specs = [*EVERYDAY, *work.catalog]
    return [(spec["name"], spec["description"], spec["inputSchema"], lambda **_: work.next_result()) for spec in specs]


def _catalog(work: Workload) -> list[str]:
    return [spec["name"] for spec in work.catalog]


def _has_skills(work: Workload) -> bool:
    return (work.folder / "skills").exists()


DRIVERS = {
    "harness": harness,
    "harness-tuned": partial(harness, tuned=True),
    "deepagents": deepagents,
    "deepagents-tuned": partial(deepagents, tuned=True),
    "pydantic-ai": pydantic_ai,
    "pydantic-ai-tuned": partial(pydantic_ai, tuned=True),
}
