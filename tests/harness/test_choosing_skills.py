"""`choose_skills=True`, with a scripted model."""

import pytest

from durable import PrefixChanged, Spent, TextDelta
from harness import Harness, Skill
from harness.replay import replay, rerun
from harness.testing import ScriptedModel
from resolvers import code
from tests.support.provider import APIS, Provider

SKILLS = code.skills(
    Skill(name="sql-review", description="Reviews a query.", body="Mind the indexes."),
    Skill(name="job-posting", description="Writes an advert.", body="Give the pay."),
    Skill(name="job-offer", description="Writes an offer.", body="Give the date."),
    Skill(name="deploy", description="Ships.", body="Ship it.", disable_model_invocation=True),
)


def host(model, **options):
    return Harness.new(model=model, skills=[SKILLS], store="memory://", **options)


@pytest.mark.parametrize(
    ("answer", "loaded"),
    [
        ("sql-review", ["skill:sql-review"]),
        ("- **Job_Offer**.", ["skill:job-offer"]),
        ("SQL", ["skill:sql-review"]),
        ("job", []),
        ("None. Not sql-review.", []),
        ("deploy", []),
        ("", []),
    ],
)
async def test_the_skill_that_the_model_names_is_loaded(answer, loaded):
    agent = host(ScriptedModel([answer, "Done."]), choose_skills=True).agent("s")
    run = agent.run("Help.")
    assert "".join([event.text async for event in run if isinstance(event, TextDelta)]) == "Done."
    assert [pin for pin in (await agent.log()).pins if pin.startswith("skill:")] == loaded


@pytest.mark.parametrize("api", APIS)
async def test_each_input_is_asked_about_once_and_the_conversation_only_grows(api):
    with Provider(["sql-review", "Add an index.", "sql-review", "Yes.", "Shipped."]) as provider:
        async with host(provider.model(api)) as h:
            await h.agent("s", choose_skills=True).run("Is this slow?")
            agent = await h.open("s")
            assert (await agent.run("Sure?")).text == "Yes."
            assert (await agent.run(agent.skill("deploy"))).text == "Shipped."
            entries = await agent.entries()
    assert provider.rejections == []
    assert "Mind the indexes." in provider.requests[1].results[0]
    assert [type(entry) for entry in entries if isinstance(entry, Spent | PrefixChanged)] == [Spent, Spent]


async def test_past_the_budget_the_choice_is_among_what_a_search_finds():
    model = ScriptedModel(["none", "Done."])
    await host(model, choose_skills=True, skill_budget=0).agent("s").run("Draft an advert.")
    assert [line.partition(":")[0] for line in model.requests[0].system.splitlines()[1:]] == ["- job-posting", "- none"]


async def test_such_a_session_can_be_replayed_and_rerun():
    h = host(ScriptedModel(["sql-review", "Add an index."]), choose_skills=True)
    await h.agent("s").run("Is this slow?")
    await rerun(h, "s")
    for answer, diverged in (("sql-review", False), ("job-offer", True)):
        outcome = await replay(h, "s", model=ScriptedModel([answer, "Done."]), from_start=True)
        assert outcome.diverged == diverged
