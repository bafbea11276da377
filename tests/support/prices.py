"""What a call to a model is billed."""

from durable import Agent, Reply
from harness.testing import ScriptedModel


def cost(model_name, usage):
    """The cost of a run that makes one call."""
    model = ScriptedModel([Reply("Done.", usage=usage)], name=model_name)
    return Agent("s", model=model, store="memory://").run("Go.").wait().cost
