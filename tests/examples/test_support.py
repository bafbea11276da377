import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.support.provider import Provider, call, say

SCRIPT = Path(__file__).parents[2] / "examples/support/main.py"


def support(script=SCRIPT, **env):
    done = subprocess.run([sys.executable, script], env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_refund_that_is_lowered_and_approved_twice_after_a_kill_is_paid_once_by_its_own_shop():
    story = support()
    assert len(set(re.findall(r"Server (\d+) starts", story))) == 2
    assert [line.strip() for line in story.splitlines() if line.startswith(" ")] == [
        "ann, of kettlewick: paused.",
        "bob, of mossgrove: completed. Sorry, I cannot refund that much.",
        "kim's inbox, at mossgrove: []",
        "sam's inbox, at kettlewick: [{'order': 'A1', 'cents': 4800}]",
        "ann approves 4000 cents: 403",
        "sam approves 4000 cents: 200",
        "sam approves 4000 cents: 200",
        "ann's ticket: completed. Sorry about that. Your refund is on its way.",
    ]
    assert "Erased, as ann asked: ['kettlewick/ticket-1']" in story
    assert story.endswith('Payments: {"shop": "Kettlewick", "order": "A1", "cents": 4000}\n')


def test_a_configured_model_sees_only_its_tenants_files_and_each_step_is_billed_once():
    def script(seen):
        turns = [call("skill", name="refunds"), call("refund", order="A1", cents=4700), say("That is all.")]
        return replace(turns[sum(item.role == "assistant" for item in seen.messages)], usage=(100, 10))

    with Provider(script) as provider:
        story = support(**provider.env)
    assert "scripted" not in story
    assert not provider.rejections
    assert re.findall(r"The bill of (\w+): (\d+) tokens", story) == [("kettlewick", "330"), ("mossgrove", "330")]
    first, second, bobs_first, bobs_second, bobs_last, last = provider.requests
    assert ("Kettlewick" in first.system, "Mossgrove" in first.system) == (True, False)
    assert ("plant-care" in first.system, "plant-care" in bobs_first.system) == (False, True)
    assert "full price" in second.last.text
    assert "half the price" in bobs_second.last.text
    assert "over the shop's limit" in bobs_last.last.text
    assert "Refunded 4000 cents" in last.last.text
    assert last.system == first.system


def test_a_pickup_is_booked_once_outlasts_a_kill_and_a_question_and_ends_with_its_webhook():
    story = support(SCRIPT.with_name("pickup.py"))
    *before, again, ticket = [line.strip() for line in story.splitlines() if line.startswith(" ")]
    assert before == [
        "ann asks for a pickup: paused.",
        "her ticket waits for: ['collected']",
        "ann asks for news: completed. The courier is booked, and I will tell you when they have been.",
        "the courier calls back: 202 accepted",
    ]
    assert again.removeprefix("the courier calls back: ") in ("200 repeat", "410 over")  # It races the supervisor.
    assert ticket == "ann's ticket: completed. The courier has your parcel, under ZX81."
    assert story.endswith("Bookings: 1\n")
