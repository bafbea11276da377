"""Commands that run at the events of a run, as Claude Code's hooks do."""

from harness.policies.hooks.matchers import idle_matchers
from harness.policies.hooks.middleware import PromptRefused, middleware_for

__all__ = ["PromptRefused", "idle_matchers", "middleware_for"]
