"""Real SIGKILLs: no announced entry is lost, no effect is repeated, and no request is invalid."""

import os
import random
from itertools import count

import pytest

from tests.support.crash import Trial, script
from tests.support.crash_waits import PLANS, WaitingTrial, wire_script
from tests.support.provider import APIS


@pytest.fixture
def trial(provider, store_url, tmp_path):
    provider.script, ids = script, count()

    def trial(api, plan):
        provider.requests.clear()
        return Trial(provider, api, store_url, tmp_path, plan, f"s{next(ids)}")

    return trial


@pytest.mark.parametrize(
    ("api", "plan"), [("anthropic", "tools"), ("openai-chat", "approvals"), ("openai", "subagents")]
)
def test_a_kill_on_either_side_of_every_commit_and_effect_loses_and_repeats_nothing(trial, api, plan):
    trial(api, plan).finish_and_check()
    kills = 0
    while (session := trial(api, plan)).killed_at(kills + 1):
        session.finish_and_check()
        kills += 1
    assert kills > 40


@pytest.mark.timeout(3600)
def test_random_kills_that_also_hit_the_recovery_lose_and_repeat_nothing(trial):
    chance, left = random.Random(0), int(os.environ.get("KILLS", 15))
    for api in APIS:
        trial(api, "subagents").finish_and_check()
    while left:
        session = trial(chance.choice(APIS), chance.choice(["tools", "approvals", "subagents"]))
        while left and session.killed_at(chance.randint(1, 25)):
            left -= 1
        session.finish_and_check()


@pytest.fixture
def waiting_trial(provider, store_url, tmp_path):
    provider.script, ids = wire_script, count()

    def waiting_trial(api, plan):
        provider.requests.clear()
        return WaitingTrial(store_url, tmp_path, plan, f"s{next(ids)}", lambda: provider.model(api))

    yield waiting_trial
    assert not provider.rejections


@pytest.mark.parametrize(
    ("api", "plan"), [("openai-chat", "foreground"), ("anthropic", "background"), ("openai", "sub-agent")]
)
def test_a_kill_at_any_point_of_a_waiting_tool_loses_and_repeats_nothing(waiting_trial, api, plan):
    waiting_trial(api, plan).finish_and_check()
    kills = 0
    while (session := waiting_trial(api, plan)).killed_at(kills + 1):
        session.finish_and_check()
        kills += 1
    assert kills > 35


@pytest.mark.timeout(3600)
def test_random_kills_that_also_hit_the_recovery_of_a_waiting_tool_lose_and_repeat_nothing(waiting_trial):
    chance, left = random.Random(0), int(os.environ.get("KILLS", 15))
    for api in APIS:
        waiting_trial(api, PLANS[-1]).finish_and_check()
    while left:
        session = waiting_trial(chance.choice(APIS), chance.choice(PLANS))
        for _ in range(min(left, 4)):  # A fifth death in a row would get the call given up.
            left -= session.killed_at(chance.randint(1, 25))
        session.finish_and_check()
