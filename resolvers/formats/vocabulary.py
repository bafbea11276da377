"""What each product calls the fields of skills, commands and agents. Keys are as `plain_key` gives them."""

import re

SPELLINGS = {
    # Of both kinds
    "name": ("name", "id"),
    "description": ("description", "when", "whentouse"),
    "hidden_from_model": ("disablemodelinvocation", "hidefromslashcommandtool"),
    # Of skills and commands
    "triggers": ("whentouse",),
    "user_invocable": ("userinvocable", "userinvokable"),
    "argument_hint": ("argumenthint",),
    "arguments": ("arguments",),
    "paths": ("paths",),
    "applies_to": ("appliesto",),
    # Of agents
    "prompt": ("developerinstructions",),  # Codex's files have no body.
    "disabled": ("disable", "disabled"),
    "offered_to_model": ("infer",),
    "subagents": ("agents",),
    "permissions": ("permission", "permissions"),
}

SETTINGS: dict[str, dict[str, object]] = {
    "fork": {"context": "fork", "subtask": True},
    "read_only": {"permissionmode": "plan", "sandboxmode": "read-only"},
}
"""Meanings that one value of a field stands for."""

COMMAND_SUFFIX = re.compile(r"(?i)\.prompt$")
"""What comes before ".md" in the name of a Copilot prompt file, which only a person starts."""
AGENT_SUFFIX = re.compile(r"(?i)\.(agent|chatmode)$")
PLUGIN_FOLDER = ".claude-plugin"
"""What makes a folder among the skills a plugin."""
SKILL_POLICY = ("agents", "openai.yaml")
"""The folder and the file, beside a SKILL.md, in which Codex keeps a skill's settings."""

UNFILLED = re.compile(
    r"\$\{(?:CLAUDE_EFFORT|CLAUDE_PLUGIN_DATA|user_config\.\w+|selectedText|fileBasename|fileDirname)\}"
)
"""Placeholders that other products fill."""
UNFILLED_IN_PROMPTS = re.compile(
    r"\$\{(?:file|fileBasenameNoExtension|relativeFile|selection|workspaceFolderBasename)\}"
)
"""The same in a Copilot prompt file. Anywhere else these are more likely a shell's variables, in an example."""

NO_EFFECT = {
    "agent": ("agent",),
    "background": (False,),
    "context": ("inline",),
    "mode": ("agent", "subagent", "all"),
    "model": ("inherit",),
    "permissionmode": ("default", "plan"),
    "sandboxmode": ("read-only", "workspace-write"),
    "shell": ("bash",),
    "subtask": (False, True),
}
"""Values that ask for nothing beyond what happens anyway."""

_SET_ON_THE_MODEL = "set it on the host's model"
_NO_HOOKS = "these hooks never run, so move them to a settings file"
_NO_BACKGROUND = "the caller waits for a sub-agent's answer"
_NO_SUCH_INTERFACE = "it is for another product's interface"
_NO_WIDENING = "only the host's permission rules let a call run unasked"

COSMETIC = ("argumenthint", "color", "nicknamecandidates")
"""The fields among those below that change only how another product shows an agent."""

UNSUPPORTED_IN_SKILLS = {
    "agent": 'it counts only beside "context: fork"',
    "allowedtools": _NO_WIDENING,
    "background": _NO_BACKGROUND,
    "context": 'write "context: fork", or remove it',
    "effort": _SET_ON_THE_MODEL,
    "hooks": _NO_HOOKS,
    "mode": "the skill is loaded in the session's own mode",
    "model": 'it counts only beside "context: fork"',
    "shell": "inline commands run in bash",
    "tools": 'to limit tools, add "context: fork" and an "agent:" that lists them',
}
"""The fields that are known and not applied, each with what happens instead or what to do."""

UNSUPPORTED_IN_AGENTS = {
    "approvalpolicy": "the host's permission rules decide which calls ask",
    "argumenthint": _NO_SUCH_INTERFACE,
    "background": _NO_BACKGROUND,
    "color": _NO_SUCH_INTERFACE,
    "effort": _SET_ON_THE_MODEL,
    "handoffs": _NO_SUCH_INTERFACE,
    "hidden": _NO_SUCH_INTERFACE,
    "hooks": _NO_HOOKS,
    "initialprompt": "give the agent that text as its first input",
    "isolation": "the agent works in its caller's workdir",
    "mcpservers": "these servers are not started, so move them to .mcp.json",
    "memory": "the agent keeps no notes unless the host adds Memory",
    "mode": "any agent can be delegated to, or run as a role",
    "modelreasoningeffort": _SET_ON_THE_MODEL,
    "modelverbosity": _SET_ON_THE_MODEL,
    "nicknamecandidates": _NO_SUCH_INTERFACE,
    "permissionmode": "the host's permission rules decide which calls ask",
    "sandboxmode": "only the host can lift its sandbox",
    "skills": "list the names of the skills that the agent starts with",
    "target": _NO_SUCH_INTERFACE,
    "temperature": _SET_ON_THE_MODEL,
    "topp": _SET_ON_THE_MODEL,
    "userinvocable": "any agent can be run as a role",
    "websearch": 'list what the agent may use under "tools"',
}
