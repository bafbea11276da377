"""Real SIGKILLs: no announced entry is lost, no effect is repeated, and no request is invalid."""

import os
import random
from itertools import count

import pytest

from tests.support.crash import Trial, script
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
