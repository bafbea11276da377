"""What each product calls its files and folders. Everything that looks for them goes by these tables."""

from typing import Literal, NamedTuple

Kind = Literal["instructions", "commands", "skills", "agents", "settings", "hooks", "servers", "plugin", "unsupported"]


class RuleFormat(NamedTuple):
    """How one product writes a folder of rules: instructions whose frontmatter says where they apply."""

    ending: str
    globs_key: str
    applies_by_default: bool = False
    """Whether a rule with no globs always applies. If not, it waits for a person or the model to choose it."""
    matches_names_anywhere: bool = False
    """Whether `*.ts` means `**/*.ts`."""


CLAUDE_RULES = RuleFormat(".md", "paths", applies_by_default=True)
CURSOR_RULES = RuleFormat(".mdc", "globs", matches_names_anywhere=True)
COPILOT_RULES = RuleFormat(".instructions.md", "applyTo")


class Kept(NamedTuple):
    """A file or folder that a product obeys. Its path is under `~`, absolute, or relative to a project's folder."""

    kind: Kind
    path: str
    rules: tuple[RuleFormat, ...] = ()
    """For a folder of instructions, the formats of its files."""
    replaces: str | None = None
    """The name of a file beside it that it is read in place of."""
    is_personal: bool = False
    """Whether it is kept out of git, so that a worktree has to borrow that of the main checkout."""
    only_with: str | None = None
    """A pattern that the file's text must hold for it to count."""
    advice: str = ""
    """For an unsupported one, what is lost and what to do."""


_SERVERS_AND_HOOKS = r"(?m)^\s*\[+(?:mcp_servers|hooks|permissions|agents\.)"
_USE_CLAUDES = "write them in .claude/settings.json"
_CLAUDES_SERVERS = "the MCP servers in this file are not started: put them in a project's .mcp.json"
_CODEX_RULES = f"Codex's rules for commands are not applied: {_USE_CLAUDES}"
_OTHER_HOOKS = f"hooks in this format are not run: {_USE_CLAUDES}"
_OUTPUT_STYLES = "output styles are not applied: put the text in AGENTS.md, or in an agent"
_OTHER_INSTRUCTIONS = "these instructions are not read: put them in AGENTS.md, or in .claude/rules"
_OTHER_LIBRARY = "what this folder holds is not read: move it to .agents/skills, .agents/agents or .claude/commands"
_OTHER_CONFIG = "it is not read: put servers in .mcp.json, and rules and hooks in .claude/settings.json"
_NOT_HIDDEN = f"these files are not hidden: as Read(...) deny rules, {_USE_CLAUDES}"
_MANAGED = "what your organisation sets for Claude Code is not applied: copy its rules to ~/.claude/settings.json"
_MORE_THAN_IMPORTS = r"(?m)^[^@#\s]"

# Lowest first within each kind. Commands come before skills, so that a skill replaces a command of its name.
KEPT = (
    # The user's.
    Kept("instructions", "~/.claude/CLAUDE.md"),
    Kept("instructions", "~/.claude/rules", rules=(CLAUDE_RULES,)),
    Kept("instructions", "~/.codex/AGENTS.override.md", replaces="AGENTS.md"),
    Kept("instructions", "~/.codex/AGENTS.md"),
    Kept("instructions", "~/.copilot/copilot-instructions.md"),
    Kept("instructions", "~/.copilot/instructions", rules=(COPILOT_RULES,)),
    Kept("instructions", "~/.agents/AGENTS.md"),
    Kept("commands", "~/.cursor/commands"),
    Kept("commands", "~/.codex/prompts"),
    Kept("commands", "~/.claude/commands"),
    Kept("skills", "~/.cursor/skills"),
    Kept("skills", "~/.copilot/skills"),
    Kept("skills", "~/.codex/skills"),
    Kept("skills", "~/.claude/skills"),
    Kept("skills", "~/.agents/skills"),
    Kept("agents", "~/.cursor/agents"),
    Kept("agents", "~/.copilot/agents"),
    Kept("agents", "~/.codex/agents"),
    Kept("agents", "~/.claude/agents"),
    Kept("agents", "~/.agents/agents"),
    Kept("servers", "~/.cursor/mcp.json"),
    Kept("servers", "~/.copilot/mcp-config.json"),
    Kept("hooks", "~/.codex/hooks.json"),
    Kept("settings", "~/.claude/settings.json"),
    Kept("unsupported", "~/.claude.json", only_with=r'"mcpServers":\s*\{\s*"', advice=_CLAUDES_SERVERS),
    Kept("unsupported", "~/.codex/config.toml", only_with=_SERVERS_AND_HOOKS, advice=_OTHER_CONFIG),
    Kept("unsupported", "~/.codex/rules", advice=_CODEX_RULES),
    Kept("unsupported", "~/.cursor/hooks.json", advice=_OTHER_HOOKS),
    Kept("unsupported", "~/.copilot/hooks", advice=_OTHER_HOOKS),
    Kept("unsupported", "~/.gemini/GEMINI.md", only_with=_MORE_THAN_IMPORTS, advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", "~/.config/opencode/AGENTS.md", only_with=_MORE_THAN_IMPORTS, advice=_OTHER_INSTRUCTIONS),
    # The machine's.
    Kept("unsupported", "/etc/claude-code", advice=_MANAGED),
    Kept("unsupported", "/Library/Application Support/ClaudeCode", advice=_MANAGED),
    # The project's.
    Kept("instructions", "AGENTS.override.md", replaces="AGENTS.md", is_personal=True),
    Kept("instructions", "AGENTS.md"),
    Kept("instructions", ".claude/AGENTS.md"),
    Kept("instructions", "CLAUDE.md"),
    Kept("instructions", ".claude/CLAUDE.md"),
    Kept("instructions", ".claude/rules", rules=(CLAUDE_RULES,)),
    Kept("instructions", ".github/copilot-instructions.md"),
    Kept("instructions", ".github/instructions", rules=(COPILOT_RULES,)),
    Kept("instructions", ".cursorrules"),
    Kept("instructions", ".cursor/rules", rules=(CURSOR_RULES,)),
    Kept("instructions", "CLAUDE.local.md", is_personal=True),
    Kept("commands", ".cursor/commands"),
    Kept("commands", ".github/prompts"),
    Kept("commands", ".claude/commands"),
    Kept("skills", ".cursor/skills"),
    Kept("skills", ".github/skills"),
    Kept("skills", ".codex/skills"),
    Kept("skills", ".claude/skills"),
    Kept("skills", ".agents/skills"),
    Kept("agents", ".cursor/agents"),
    Kept("agents", ".github/agents"),
    Kept("agents", ".codex/agents"),
    Kept("agents", ".claude/agents"),
    Kept("agents", ".agents/agents"),
    Kept("servers", ".cursor/mcp.json"),
    Kept("servers", ".vscode/mcp.json"),
    Kept("servers", ".mcp.json"),
    Kept("hooks", ".codex/hooks.json"),
    Kept("settings", ".claude/settings.json"),
    Kept("settings", ".claude/settings.local.json", is_personal=True),
    Kept("plugin", ".claude-plugin/marketplace.json"),
    Kept("plugin", ".agents/plugins/marketplace.json"),
    Kept("plugin", ".cursor-plugin/marketplace.json"),
    Kept("plugin", ".github/plugin/marketplace.json"),
    Kept("plugin", "plugin.json", only_with=r"agent-plugins\.org"),
    Kept("plugin", ".claude-plugin/plugin.json"),
    Kept("plugin", ".codex-plugin/plugin.json"),
    Kept("plugin", ".cursor-plugin/plugin.json"),
    Kept("plugin", ".github/plugin/plugin.json"),
    Kept("unsupported", ".claude/output-styles", advice=_OUTPUT_STYLES),
    Kept("unsupported", ".codex/config.toml", advice=_OTHER_CONFIG),
    Kept("unsupported", ".codex/rules", advice=_CODEX_RULES),
    Kept("unsupported", ".cursor/hooks.json", advice=_OTHER_HOOKS),
    Kept("unsupported", ".cursor/cli.json", advice=f"Cursor's permission rules are not applied: {_USE_CLAUDES}"),
    Kept("unsupported", ".cursorignore", advice=_NOT_HIDDEN),
    Kept("unsupported", ".github/hooks", advice=_OTHER_HOOKS),
    Kept("unsupported", ".github/chatmodes", advice="chat modes are not read: move them to .github/agents"),
    Kept("unsupported", "GEMINI.md", only_with=_MORE_THAN_IMPORTS, advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".gemini/settings.json", advice=_OTHER_CONFIG),
    Kept("unsupported", ".gemini/commands", advice=_OTHER_LIBRARY),
    Kept("unsupported", ".gemini/skills", advice=_OTHER_LIBRARY),
    Kept("unsupported", ".gemini/agents", advice=_OTHER_LIBRARY),
    Kept("unsupported", ".geminiignore", advice=_NOT_HIDDEN),
    Kept("unsupported", ".aiignore", advice=_NOT_HIDDEN),
    Kept("unsupported", "opencode.json", advice=_OTHER_CONFIG),
    Kept("unsupported", "opencode.jsonc", advice=_OTHER_CONFIG),
    Kept("unsupported", ".opencode", advice=_OTHER_LIBRARY),
    Kept("unsupported", ".windsurfrules", advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".windsurf/rules", advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".clinerules", advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".roo/rules", advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".kiro/steering", advice=_OTHER_INSTRUCTIONS),
    Kept("unsupported", ".junie/guidelines.md", advice=_OTHER_INSTRUCTIONS),
)

MOVED_BY = {"~/.claude": "CLAUDE_CONFIG_DIR", "~/.codex": "CODEX_HOME", "~/.copilot": "COPILOT_HOME"}
"""The environment variable that moves a product's folder out of the home folder."""

MARKETPLACES = tuple(kept.path for kept in KEPT if kept.path.endswith("marketplace.json"))
MANIFESTS = tuple(kept.path for kept in KEPT if kept.path.endswith("plugin.json"))


class Part(NamedTuple):
    """Something that a plugin may hold: the `field` of its manifest that says where, and the usual `paths`."""

    kind: Kind
    field: str | None
    paths: tuple[str, ...] = ()
    field_adds: bool = False
    """Whether the manifest's paths add to the usual ones. If not, they replace them."""
    advice: str = ""


PLUGIN_PARTS = (
    Part("instructions", "rules", ("rules",)),
    Part("commands", "commands", ("commands",)),
    Part("skills", "skills", ("skills",), field_adds=True),
    Part("agents", "agents", ("agents",)),
    Part("hooks", "hooks", ("hooks/hooks.json", "hooks.json"), field_adds=True),
    Part("servers", "mcpServers", (".mcp.json", "mcp.json"), field_adds=True),
    Part("settings", None, ("settings.json",)),
    Part("unsupported", "lspServers", (".lsp.json",), advice="language servers are not started"),
    Part("unsupported", "outputStyles", ("output-styles",), advice=_OUTPUT_STYLES),
    Part("unsupported", "monitors", ("monitors/monitors.json",), advice="monitors are not started"),
    Part("unsupported", "workflows", ("workflows",), advice="workflow scripts are not run"),
    Part("unsupported", "themes", ("themes",), advice="themes are not applied"),
    Part("unsupported", "apps", (".app.json",), advice="apps are not connected"),
    Part("unsupported", "dependencies", advice="other plugins are not installed: list each as a source"),
    Part("unsupported", "userConfig", advice="nobody is asked for these values, so ${user_config.*} is not filled in"),
    Part("unsupported", None, ("CLAUDE.md", "AGENTS.md"), advice="the plugin does not bring it: move it into rules/"),
    Part("unsupported", None, ("bin",), advice="it is not put on the PATH: write ${CLAUDE_PLUGIN_ROOT}/bin/<name>"),
)
PLUGIN_RULES = (CURSOR_RULES, COPILOT_RULES, CLAUDE_RULES)
