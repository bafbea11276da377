from dataclasses import replace

import pytest

from durable import BuildChanged, Compacted, ModelError, Reply, SessionNotFound, Usage, UsageError
from harness import Instructions, Limits, Middleware, Skill, ToolContext, Tuning, tool
from harness.replay import replay, rerun
from harness.testing import ScriptedModel, call
from harness.tools import ask_user, workspace
from resolvers import code, fs
from tests.harness.replay.conftest import CLERK, NEW, OLD, SHIPPING
from tests.support import provider
from tests.support.files import write
from tests.support.provider import MODELS

NEW_TEXT = '<skill name="refunds">\nRefund at once.\n</skill>'
PRICED = "anthropic/claude-sonnet-4-5"  # Three dollars for a million tokens of input.


def divergences(outcome):
    return [str(item) for item in outcome.runs[0].divergences]


async def test_the_model_goes_on_from_the_candidates_text_and_calls_are_answered_from_the_log(shop):
    agent = await shop.record(*shop.as_usual)
    before = await agent.entries()
    shop.will(call("lookup", order="A1", details=False), shop.refund, "Your money is on its way.")
    outcome = await replay(shop.h, "ticket", **shop.edit)

    assert (outcome.diverged, outcome.divergence, outcome.runs[0].status) == (False, None, "completed")
    assert (outcome.old_answer, outcome.new_answer) == ("Refunded.", "Your money is on its way.")
    assert (outcome.recorded.steps, outcome.steps_change, outcome.start.how) == (4, 0, "loaded")
    assert shop.sent(0)[1:] == ["Refund A1.", "", NEW_TEXT]
    assert shop.sent(2)[-3:] == ["A1 cost 500 cents.", "", "Paid 500."]
    assert shop.effects == []
    assert await agent.entries() == before
    assert [info.id for info in await shop.h.sessions()] == ["ticket"]


async def test_it_stops_at_the_first_call_that_the_log_lacks(shop):
    agent = await shop.record(*shop.as_usual)
    shop.will(shop.lookup, call("refund", order="A1", cents=900))
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert str(outcome.divergence) == (
        'called refund(order="A1", cents=900) where the log has refund(order="A1", cents=500)'
    )
    assert outcome.divergence.entry_id == (await agent.transcript())[5].id
    assert (outcome.runs[0].status, outcome.new_answer, outcome.steps_change, shop.effects) == ("stopped", "", -1, [])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["refund", "Done."], ['called refund(order="A1", cents=500) where the log has lookup(order="A1")']),
        (["lookup", "No."], ['did not call refund(order="A1", cents=500)']),
        (["lookup", "refund", "refund"], ['called refund(order="A1", cents=500), which the log does not have']),
        ([["refund", "lookup"], "Done."], []),
    ],
)
async def test_a_skipped_or_repeated_call_diverges_and_calls_made_together_do_not(shop, script, expected):
    def turn(item):
        return [turn(part) for part in item] if isinstance(item, list) else getattr(shop, item, item)

    await shop.record(*shop.as_usual)
    shop.will(*map(turn, script))
    assert divergences(await replay(shop.h, "ticket", **shop.edit)) == expected
    assert shop.script == []


async def test_arguments_that_are_wording_can_be_ignored(shop):
    await shop.record(shop.load, call("refund", order="A1", cents=500, note="Sorry."), "Done.")
    reworded = call("refund", order="A1", cents=500, note="So sorry.")
    shop.will(reworded, reworded, "Done.")
    assert (await replay(shop.h, "ticket", **shop.edit)).diverged
    assert not (await replay(shop.h, "ticket", ignore=["refund.note"], **shop.edit)).diverged


async def test_the_users_later_turns_follow_and_earlier_ones_cost_nothing(shop):
    await shop.record("Hello.", input="Hi.")
    await shop.record(shop.load, "Are you sure?")
    await shop.record(shop.refund, "Refunded.", input="Yes.")
    shop.will("Sure?", shop.refund, "Done.")
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert (outcome.recorded.answers, outcome.runs[0].answers) == (("Are you sure?", "Refunded."), ("Sure?", "Done."))
    assert shop.sent(1)[1:] == ["Hi.", "Hello.", "Refund A1.", "", NEW_TEXT, "Sure?", "Yes."]
    assert not outcome.diverged

    shop.will(shop.refund)  # Before the user has said yes.
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.old_answer, outcome.new_answer) == (True, "Are you sure?", "")


async def test_steering_comes_where_it_came(shop):
    async def steer_and_look(request):
        await (await shop.h.session("ticket")).steer("Only half.")
        return shop.lookup

    half = call("refund", order="A1", cents=250)
    async with shop.harness(model=ScriptedModel([shop.load, steer_and_look, half, "Done."])) as h:
        await shop.record(h=h)
    shop.will(shop.lookup, half, "Done.")
    assert not (await replay(shop.h, "ticket", **shop.edit)).diverged
    assert (shop.sent(0)[-1], shop.sent(1)[-2:]) == (NEW_TEXT, ["A1 cost 500 cents.", "Only half."])


async def test_nothing_runs_if_nothing_is_affected_unless_it_is_from_the_start(shop):
    await shop.record(shop.lookup, "It cost 500.")
    shop.will()
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert (outcome.start, outcome.runs, outcome.diverged, outcome.spent) == (None, (), False, 0)
    outcome = await replay(shop.h, "ticket", from_start=True, model=ScriptedModel(["No idea."]))
    assert (str(outcome.divergence), outcome.new_answer) == ('did not call lookup(order="A1")', "No idea.")


async def test_a_new_description_runs_from_the_first_step_and_another_skill_may_fire(shop):
    await shop.record(shop.load, "Done.")
    shop.will(call("skill", name="shipping"), "Tracked.")
    outcome = await replay(shop.h, "ticket", skills=[code.skills(OLD.model_copy(update={"description": "Misc."}))])
    assert "- refunds: Misc." in shop.model.requests[0].system
    assert shop.sent(0)[0].startswith("<environment>")
    assert shop.sent(1)[-1] == '<skill name="shipping">\nAsk the carrier.\n</skill>'
    assert divergences(outcome) == ['called skill(name="shipping") where the log has skill(name="refunds")']


async def test_a_skill_that_the_user_asked_for_or_a_role_starts_with_has_the_candidates_text(shop):
    await shop.record("Done.", input=lambda agent: agent.skill("refunds", "A1"))
    h = shop.h.overlaid(agents=[code.agents(CLERK.model_copy(update={"skills": ("refunds",)}))])
    await shop.record("Done.", id="clerk", h=h, role="clerk")
    shop.will("Done.", "Done.")
    await replay(shop.h, "ticket", **shop.edit)
    await replay(h, "clerk", **shop.edit)
    assert shop.sent(0)[1:] == [f"{NEW_TEXT}\nARGUMENTS: A1", "/refunds A1"]
    assert (shop.sent(1)[0], shop.sent(1)[2:]) == (NEW_TEXT, ["Refund A1."])


async def test_a_folders_instructions_have_the_candidates_text(shop):
    write(shop.folder, {"web/AGENTS.md": "Use tabs."})
    h = shop.harness(tools=workspace(), instructions=[fs.instructions("AGENTS.md")])
    writing = call("write", path="web/a.txt", content="a")
    await shop.record(writing, writing, "Written.", h=h)
    (shop.folder / "web/a.txt").unlink()
    write(shop.folder, {"web/AGENTS.md": "Use spaces."})
    shop.will(writing, "Written.")
    outcome = await replay(h, "ticket")
    assert "Use spaces." in shop.sent(0)[-1]
    assert "Use tabs." not in str(shop.sent(1))
    assert (outcome.diverged, shop.script, (shop.folder / "web/a.txt").exists()) == (False, [], False)


# Sub-agents


async def test_a_sub_agent_goes_on_from_its_own_first_affected_step(shop):
    await shop.record(
        call("agent", name="clerk", task="Refund A1."), shop.lookup, shop.load, shop.refund, "Paid.", "Done."
    )
    shop.will(shop.refund, "All paid.", "Finished.")
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.new_answer, outcome.recorded.steps, outcome.steps_change) == (
        False,
        "Finished.",
        6,
        0,
    )
    assert shop.model.requests[0].system.startswith("You are a clerk.")
    assert (shop.sent(0)[-3:], shop.sent(2)[-1]) == (["A1 cost 500 cents.", "", NEW_TEXT], "All paid.")

    shop.will(call("refund", order="A1", cents=1))
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert str(outcome.divergence).startswith('a sub-agent called refund(order="A1", cents=1) where')
    assert (outcome.runs[0].status, len(shop.model.requests), shop.effects) == ("stopped", 1, [])


async def test_a_sub_agent_runs_again_only_if_its_task_is_worded_anew(shop):
    delegating = call("agent", name="clerk", task="Refund A1.")
    agent = await shop.record(shop.load, delegating, shop.refund, "Paid.", "Done.")
    await agent.fork("copy")
    shop.will(delegating, "Done.")
    outcome = await replay(shop.h, "copy", **shop.edit)
    assert (outcome.diverged, outcome.steps_change, shop.sent(1)[-1]) == (False, 0, "Paid.")

    shop.will(call("agent", name="clerk", task="Pay A1 back."), shop.refund, "Paid back.", "Done.")
    outcome = await replay(shop.h, "copy", **shop.edit)
    assert (outcome.diverged, outcome.steps_change, shop.sent(1)[-1], shop.effects) == (False, 0, "Pay A1 back.", [])


async def test_a_skill_that_forks_gives_its_sub_agent_the_candidates_text(shop):
    h = shop.harness(skills=[code.skills(OLD.model_copy(update={"fork": True}))])
    await shop.record(shop.load, shop.refund, "Paid.", "Done.", h=h)
    shop.will(shop.refund, "Paid at once.", "Done.")
    outcome = await replay(h, "ticket", skills=[code.skills(NEW.model_copy(update={"fork": True}))])
    assert (outcome.diverged, shop.sent(0)[1:], shop.sent(2)[-1]) == (False, [NEW_TEXT, "/refunds"], "Paid at once.")


async def test_the_sub_agent_of_a_hosts_tool_runs_again_and_the_tool_does_not(shop):
    @tool(idempotent=True, delegates=True)
    async def escalate(ctx: ToolContext) -> str:
        shop.effects.append("escalated")
        child = await h.open(ctx.subagent_id, create=True, caller=ctx.run, role="clerk")
        return f"The clerk says: {(await ctx.delegate(child, 'Refund A1.', name='clerk')).text}"

    h = shop.harness(tools=[escalate])
    await shop.record(call("escalate"), shop.load, "Paid.", "Done.", h=h)
    shop.will("Refused.", "Done.")
    await replay(h, "ticket", **shop.edit)
    assert (shop.sent(0)[-1], shop.sent(1)[-1], shop.effects) == (NEW_TEXT, "The clerk says: Refused.", [])


# People


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
@pytest.mark.parametrize("verdict", ["approve", "deny", "edit", None])
async def test_what_a_person_decided_comes_from_the_log(shop, verdict, in_a_sub_agent):
    h = shop.h.overlaid(tools=[replace(shop.h.options.tools[1], approval=True)])
    before, after = ([call("agent", name="clerk", task="Pay.")], ["Done."]) if in_a_sub_agent else ([], [])
    agent = await shop.record(*before, shop.load, shop.refund, h=h)
    (pending,) = (await agent.state()).pending
    if verdict:
        if verdict == "deny":
            await agent.deny(pending.call_id, "Too much.")
        else:
            await agent.approve(pending.call_id, arguments={"cents": 100} if verdict == "edit" else None)
        shop.will("Dealt with.", *after)
        await agent.resume()
        told = shop.sent(0)[-1]
    shop.will(shop.refund, *(["Dealt with.", *after] if verdict else []))
    outcome = await replay(h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.runs[0].status, shop.script, shop.effects) == (False, "completed", [], [])
    assert outcome.steps_change == 0
    if verdict:
        assert shop.sent(1)[-1] == told
    else:
        assert [item.call_id for item in await h.pending()] == [pending.call_id]


async def test_a_question_gets_its_answer_and_one_that_new_input_overtook_gets_none(shop):
    h = shop.h.overlaid(tools=[ask_user])
    agent = await shop.record(shop.load, call("ask_user", question="Which order?"), h=h)
    await agent.approve((await agent.state()).pending[0].call_id, "A1")
    shop.will(call("ask_user", question="Sure?"))
    await agent.resume()
    await shop.record("Fine.", input="Forget it.", h=h)
    shop.will(call("ask_user", question="Which one?"), call("ask_user", question="Really?"), "Forgotten.")
    outcome = await replay(h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.runs[0].answers, shop.sent(1)[-1]) == (False, ("", "Forgotten."), "A1")


# What the model is shown


async def test_a_long_result_is_previewed_and_can_be_read_again(shop):
    @tool
    def report() -> str:
        return "row\n" * 2000 + "needle\n" + "row\n" * 2000

    def read_on(request):
        return call("read_result", result=request.messages[-1].id, find="needle")

    h = shop.harness(tools=[report], model=ScriptedModel([shop.load, call("report"), read_on, "Found."]))
    await shop.record(h=h)
    model = ScriptedModel([call("report"), read_on, "Found.", call("report"), "Not needed."])
    assert not (await replay(h, "ticket", model=model, **shop.edit)).diverged
    assert "are left out" in model.requests[1].messages[-1].text
    assert "needle" in model.requests[2].messages[-1].text
    assert not (await replay(h, "ticket", model=model, **shop.edit)).diverged


async def test_a_compacted_session_goes_on_from_its_summary(shop):
    agent = await shop.record("Words. " * 300, input="Talk.")
    await shop.record("More. " * 300, input="Go on.")
    shop.will("They talked.")
    await agent.compact()
    await shop.record(*shop.as_usual)
    shop.will(shop.lookup, shop.refund, "Done.")
    assert not (await replay(shop.h, "ticket", **shop.edit)).diverged
    assert "They talked." in str(shop.sent(0))
    assert "Words." not in str(shop.sent(0))


async def test_a_session_that_was_told_of_an_update_is_replayed_on_the_candidate_alone(shop):
    await shop.record(shop.load, "Done.")
    between = shop.h.overlaid(
        skills=[code.skills(OLD.model_copy(update={"body": "Never refund."}))],
        instructions=[code.instructions(Instructions(content="Be rude."))],
    )
    await shop.record("No.", input="Again.", h=between)
    shop.will("Done.", "Done again.")
    await replay(shop.h, "ticket", **shop.edit)
    assert shop.sent(1)[1:] == ["Refund A1.", "", NEW_TEXT, "Done.", "Again."]


async def test_what_was_withheld_stays_withheld_and_the_hosts_model_hook_still_filters(shop):
    class Redacting(Middleware):
        async def wrap_model(self, run, request, next):
            return await next(replace(request, system="Redacted."))

    h = shop.h.overlaid(middleware=[Redacting()])
    agent = await shop.record(*shop.as_usual, h=h)
    transcript = await agent.transcript()
    await agent.withhold(transcript[0].id, "Private.")
    await agent.withhold(transcript[4].id, "Secret.")
    shop.will(shop.lookup, shop.refund, "Done.")
    await replay(h, "ticket", **shop.edit)
    assert (shop.sent(1)[1], shop.sent(1)[-1]) == (
        "[This content was withheld. Private.]",
        "[This content was withheld. Secret.]",
    )
    assert {request.system for request in shop.model.requests} == {"Redacted."}


# Repeats and cost


async def test_a_divergence_counts_only_if_the_unchanged_build_strays_less(shop):
    await shop.record(shop.load, shop.refund, "Refunded.")
    same, strays = [shop.refund, "Done."], ["No."]
    shop.will(*strays, *same, *same, *strays)
    outcome = await replay(shop.h, "ticket", repeats=2, **shop.edit)
    assert [[run.diverged for run in runs] for runs in (outcome.runs, outcome.baseline)] == [
        [True, False],
        [False, True],
    ]
    assert not outcome.diverged
    assert (shop.sent(0)[-1], "Look the order up" in shop.sent(1)[-1]) == (NEW_TEXT, True)

    shop.will(*strays, *same, *strays, *strays)
    assert (await replay(shop.h, "ticket", repeats=2, **shop.edit)).diverged
    shop.will(*[call("refund", order="A1", cents=1), *strays] * 2)
    assert (await replay(shop.h, "ticket", repeats=2, **shop.edit)).divergence.actual.arguments["cents"] == 1


async def test_the_unchanged_build_is_the_recorded_one_when_the_files_have_been_edited(shop):
    h = shop.harness(instructions=[fs.instructions("AGENTS.md")])
    write(shop.folder, {"AGENTS.md": "Be kind."})
    await shop.record("Hello.", h=h)
    write(shop.folder, {"AGENTS.md": "Be brief."})
    shop.will(*["Hi.", "Hello there."] * 2)
    await replay(h, "ticket", repeats=2)
    assert [("Be brief." in sent.system, "Be kind." in sent.system) for sent in shop.model.requests] == [
        (True, False),
        (False, True),
    ] * 2


async def test_the_cost_limit_holds_over_all_repeats_and_sub_agents(shop):
    def costing_30_cents(*calls, text=""):
        return Reply(text, calls, usage=Usage(100_000), model=PRICED)

    delegating = call("agent", name="clerk", task="Pay.")
    await shop.record(
        *(costing_30_cents(item) for item in (delegating, shop.load, shop.lookup)),
        *[costing_30_cents(text="Done.")] * 2,
    )
    one_run = [costing_30_cents(shop.lookup), costing_30_cents(text="Paid."), costing_30_cents(text="Done.")]
    model = ScriptedModel(one_run * 6, name=PRICED)
    outcome = await replay(shop.h, "ticket", model=model, repeats=3, max_cost=1.2, **shop.edit)
    assert (len(model.requests), outcome.spent, outcome.limited) == (4, pytest.approx(1.2), True)
    assert [run.status for run in (*outcome.runs, *outcome.baseline)] == ["completed", "limit"]
    assert (outcome.diverged, outcome.recorded.cost, outcome.cost_change) == (False, pytest.approx(1.5), 0)

    outcome = await replay(shop.h, "ticket", model=model, max_cost=0, **shop.edit)
    assert (len(model.requests), outcome.runs[0].status) == (4, "limit")
    with pytest.raises(UsageError, match="the price of scripted is unknown"):
        await replay(shop.h, "ticket", max_cost=1, **shop.edit)


async def test_the_builds_own_limits_hold(shop):
    await shop.record(*shop.as_usual)
    shop.will("Out of steps.")
    outcome = await replay(shop.h, "ticket", middleware=[Limits(steps=2)], **shop.edit)
    assert (outcome.runs[0].status, outcome.limited, outcome.diverged) == ("limit", True, False)


# Mistakes


async def test_a_sub_agents_failure_is_an_error_and_no_divergence(shop):
    await shop.record(call("agent", name="clerk", task="Pay."), shop.load, "Paid.", "Done.")
    shop.will(ModelError("down"))
    with pytest.raises(ModelError, match="down"):
        await replay(shop.h, "ticket", **shop.edit)


async def test_a_tenants_session_is_replayed_on_that_tenants_model_or_not_at_all(shop):
    own = ScriptedModel([shop.load, "Done.", "Done again."])
    h = shop.harness(configure=lambda session: {"model": own} if session.meta["tenant"] == "acme" else {})
    await shop.record(h=h, meta={"tenant": "acme"})
    assert (await replay(h, "ticket", **shop.edit)).new_answer == "Done again."
    with pytest.raises(BuildChanged, match="a harness that has configure="):
        await replay(shop.h, "ticket", **shop.edit)
    shop.will("On the default key.")
    assert (await replay(shop.h, "ticket", allow_changes=True, **shop.edit)).new_answer == "On the default key."


async def test_bad_input_is_named(shop):
    agent = await shop.record(call("agent", name="clerk", task="Pay."), "Paid.", "Done.")
    child = agent.subagent((await agent.transcript())[1].calls[0].call_id).session_id
    with pytest.raises(SessionNotFound):
        await replay(shop.h, "nothing")
    for session_id, options, message in [
        (child, {}, "replay 'ticket', which includes it"),
        ("ticket", {"repeats": 0}, "repeats= takes"),
        ("ticket", {"max_cost": -1}, "max_cost= takes"),
        ("ticket", {"ignore": "refund.note"}, "ignore= takes a list"),
        ("ticket", {"skills": [Skill(name="a", description="A.", body="A.")]}, "code.skills"),
        ("ticket", {"tuning": Tuning(), "system_prompt": "x"}, "owns the system prompt"),
    ]:
        with pytest.raises(UsageError, match=message):
            await replay(shop.h, session_id, **options)


# Together with other features


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_a_call_that_an_edited_skill_forbids_diverges(shop, in_a_sub_agent):
    before, after = ([call("agent", name="clerk", task="Pay.")], ["Done."]) if in_a_sub_agent else ([], [])
    await shop.record(shop.load, *before, shop.lookup, shop.refund, "Paid.", *after)
    shop.will(*before, shop.lookup, shop.refund)
    stricter = code.skills(OLD.model_copy(update={"disallowed_tools": ("refund",)}))
    outcome = await replay(shop.h, "ticket", skills=[stricter])
    assert (outcome.divergence.actual, shop.script) == (shop.refund, [])
    assert outcome.divergence.refusal.endswith("The skill 'refunds' forbids refund.")


async def test_a_tool_or_a_skill_that_is_gone_is_refused_to_the_model(shop):
    await shop.record(*shop.as_usual)
    shop.will(shop.lookup, shop.refund, "I cannot.")
    outcome = await replay(shop.h, "ticket", allow_tools=["lookup"], skills=[])
    assert shop.sent(2)[-1].startswith("There is no tool 'refund'")
    assert divergences(outcome)[-1] == 'did not call refund(order="A1", cents=500)'

    shop.will(shop.load, "I do not know how.")
    await replay(shop.harness(skills=[code.skills(SHIPPING)]), "ticket")
    assert shop.sent(1)[-1].startswith("nothing is named 'refunds'")


async def test_parallel_sub_agents_follow_the_recordings_whose_tasks_are_nearest(shop):
    def answer(request):
        last = request.messages[-1].text
        if request.system.startswith("You are a clerk."):
            return call("lookup", order=last[-3:-1]) if last.endswith(("A1.", "B2.")) else "Found."
        return root.pop(0)

    def tasks(*texts):
        return [call("agent", name="clerk", task=text) for text in texts]

    root = [shop.load, tasks("Find A1.", "Find B2."), "Done.", tasks("Look for B2.", "Look for A1."), "Done again."]
    h = shop.harness(model=ScriptedModel(answer))
    await shop.record(h=h)
    outcome = await replay(h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.new_answer, outcome.steps_change) == (False, "Done again.", 0)


async def test_an_imported_rewound_and_failed_session_is_replayed_along_its_active_branch(shop):
    agent = await shop.h.open("ticket", create=True)
    await agent.import_history([{"role": "user", "content": "Old."}, {"role": "assistant", "content": "Older."}])
    await shop.record("Hello.", input="Hi.")
    leaf = (await agent.state()).leaf
    await shop.record("Dropped.", input="Drop this.")
    await agent.branch(leaf)
    shop.will()
    shop.script.append(None)
    with pytest.raises(TypeError):
        await agent.run(agent.skill("refunds"))
    await shop.record(shop.refund, "Done.", input="Try again.")
    shop.will(shop.refund, "Done again.")
    outcome = await replay(shop.h, "ticket", **shop.edit)
    assert (outcome.diverged, outcome.start.how, outcome.runs[0].answers) == (False, "given", ("", "Done again."))
    sent = [text for text in shop.sent(0) if not text.startswith("<environment>")]
    assert sent == ["Old.", "Older.", "Hi.", "Hello.", NEW_TEXT, "/refunds", "Try again."]


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize("field", ["body", "description"])
async def test_each_provider_accepts_the_requests_of_a_replay_with_reasoning(shop, monkeypatch, api, field):
    def thinking(turn):
        return replace(turn, think="Hm.")

    load, refund = provider.call("skill", name="refunds"), provider.call("refund", order="A1", cents=500)
    again = [thinking(refund), "Done.", "Bye."]
    script = [thinking(load), *again, *([thinking(load)] if field == "description" else []), *again]
    with provider.Provider(script) as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        async with shop.harness(model=MODELS[api]) as h:
            await shop.record(h=h)
            await shop.record(h=h, input="Thanks.")
            outcome = await replay(h, "ticket", skills=[code.skills(OLD.model_copy(update={field: "Pay."}))])
    assert (outcome.diverged, outcome.runs[0].answers, server.rejections) == (False, ("Done.", "Bye."), [])


async def test_a_session_that_outgrew_the_window_is_compacted_again_as_it_is_replayed(shop):
    def answer(request):
        if request.purpose == "summary":
            return "They talked."
        return shop.load if request.messages[-1].text == "Refund A1." else "Words. " * 300

    model = ScriptedModel(answer, window=3000)
    h = shop.harness(model=model)
    for input in ("Refund A1.", *["Go on."] * 6):
        agent = await shop.record(h=h, input=input)
    assert any(isinstance(entry, Compacted) for entry in await agent.entries())
    model.requests.clear()
    outcome = await replay(h, "ticket", **shop.edit)
    assert (outcome.diverged, len(outcome.runs[0].answers), outcome.steps_change) == (False, 7, 0)
    last = "\n".join(turn.text for turn in model.requests[-1].messages)
    assert ("They talked." in last, NEW_TEXT in last) == (True, True)


async def test_a_skill_that_was_chosen_for_the_model_is_chosen_again(shop):
    h = shop.harness(choose_skills=True)
    await shop.record("refunds", shop.refund, "Done.", h=h)
    shop.will("none", "I cannot.")
    outcome = await replay(h, "ticket", skills=[code.skills(OLD.model_copy(update={"description": "Misc."}))])
    assert str(outcome.divergence) == 'did not call skill(name="refunds")'
    await rerun(h, "ticket")
    assert shop.effects == ["refund A1 500"]
