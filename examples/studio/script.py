"""Stands in for a model, mistakes included."""

import asyncio

from harness.testing import ScriptedModel, call

DAY = {"background": "#fff4dc", "ink": "#3a2410", "accent": "#f08a24"}
NIGHT = {"background": "#101c3a", "accent": "#cfe0ff"}  # It forgets the ink.
ASSETS = ["moon-cfe0ff", "wave-cfe0ff"]


def scripted(interrupted: asyncio.Event) -> ScriptedModel:
    async def slow_step(request):
        await interrupted.wait()  # A real model takes long enough for the user to get a word in.
        return call("draw_motif", shape="wave")

    def composer(task, size):
        return [
            call("agent", name="composer", task=f"{task} Headline: HARBOUR FAIR. Assets: {', '.join(ASSETS)}."),
            call("compose", headline="HARBOUR FAIR", size=size, assets=ASSETS),
            f"Laid out at size {size}.",
        ]

    def designer(request):
        if "The user declined" in request.messages[-1].text:
            return "I have made nothing. Tell me what to change in the plan."
        if request.tool_choice == "none":
            return "I ran out of steps before the poster passed its checks."
        turn = next(turns)
        return turn(request) if callable(turn) else turn

    turns = iter(
        [
            call("skill", name="poster-layout"),
            [call("memory", brief="A sunny poster for the Harbour Fair", palette=DAY), call("draw_motif", shape="sun")],
            call("switch_mode", mode="make", plan="An orange sun and wave on cream, under the headline HARBOUR FAIR."),
            call("draw_motif", shape="sun"),
            slow_step,
            call("memory", brief="A night poster for the Harbour Fair", palette=NIGHT),
            [call("draw_motif", shape="moon"), call("draw_motif", shape="wave")],
            *composer("Lay out the poster.", 96),
            "The poster is ready.",
            call("memory", palette={"ink": "#f5f1e6"}),
            *composer("The headline overflows: set it at 60.", 60),
            "The night poster is ready, with lighter ink and a headline that fits.",
        ]
    )
    return ScriptedModel(designer)
