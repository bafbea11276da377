import pytest

from harness import AgentDef, Harness, Skill, tool
from harness.testing import ScriptedModel, call
from resolvers import code

OLD = Skill(name="refunds", description="Refund an order.", body="Look the order up, then refund it.")
NEW = OLD.model_copy(update={"body": "Refund at once."})
SHIPPING = Skill(name="shipping", description="Track a parcel.", body="Ask the carrier.")
CLERK = AgentDef(name="clerk", description="Handles money.", prompt="You are a clerk.")


class Shop:
    """A host whose tools note what they really do."""

    edit = {"skills": [code.skills(NEW)]}  # noqa: RUF012
    load = call("skill", name="refunds")
    lookup = call("lookup", order="A1")
    refund = call("refund", order="A1", cents=500)
    as_usual = (load, lookup, refund, "Refunded.")

    def __init__(self, folder):
        self.folder = folder
        self.effects = []
        self.script = []
        self.model = ScriptedModel(lambda request: self.script.pop(0))
        self.h = self.harness()

    def harness(self, **options):
        @tool(read_only=True)
        def lookup(order: str, details: bool = False) -> str:
            """Find an order."""
            self.effects.append(f"lookup {order}")
            return f"{order} cost 500 cents."

        def refund(order: str, cents: int, note: str = "") -> str:
            """Pay money back."""
            self.effects.append(f"refund {order} {cents}")
            return f"Paid {cents}."

        defaults = {
            "store": f"sqlite:///{self.folder / 'store.db'}",
            "workdir": self.folder,
            "model": self.model,
            "skills": [code.skills(OLD, SHIPPING)],
            "agents": [code.agents(CLERK)],
        }
        tools = [lookup, refund, *options.pop("tools", ())]
        return Harness.new(**defaults | options, tools=tools)

    async def record(self, *script, id="ticket", input="Refund A1.", h=None, **options):
        self.script[:] = script
        agent = await (h or self.h).open(id, create=True, **options)
        await agent.run(input(agent) if callable(input) else input)
        assert self.script == []
        return agent

    def will(self, *script):
        """What the model says from now on. All that has happened so far is forgotten."""
        self.script[:] = script
        self.effects.clear()
        self.model.requests.clear()

    def sent(self, number):
        return [turn.text for turn in self.model.requests[number].messages]


@pytest.fixture
async def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    await shop.h.close()
