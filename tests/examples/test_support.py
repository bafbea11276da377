import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.provider import Provider, call

SCRIPT = Path(__file__).parents[2] / "examples/support/main.py"


def support(**env):
    return subprocess.run([sys.executable, SCRIPT], env=os.environ | env, capture_output=True, text=True, timeout=120)


def assert_one_refund_across_a_kill(done, cents):
    assert (done.returncode, done.stderr) == (0, "")
    before, after = done.stdout.split("is killed with SIGKILL.", 1)
    assert len(set(re.findall(r"Server (\d+) starts", done.stdout))) == 2
    assert "mossgrove lists its tickets: []" in before
    assert "mossgrove tries to read that one: 404; to approve it: 404" in before
    assert "Refunds in the ledger: 0" in before
    assert "ticket-1 waits for approval: refund" in after
    assert "kettlewick approves: completed" in after
    assert "kettlewick approves again: completed" in after
    assert after.endswith(f'Refunds in the ledger: 1\n{{"tenant": "kettlewick", "order": "A1", "cents": {cents}}}\n')


def test_tenants_layer_their_skills_and_a_refund_approved_twice_after_a_kill_happens_once():
    done = support()
    assert_one_refund_across_a_kill(done, 4800)
    assert "The model is scripted" in done.stdout
    assert re.findall(r"^  (\S+) \((default|its own)\)", done.stdout, re.MULTILINE) == [
        *[("refunds", "its own"), ("tone", "default")],
        *[("refunds", "default"), ("tone", "default"), ("plant-care", "its own")],
    ]


def test_a_configured_model_sees_only_its_tenants_files_and_no_step_is_asked_twice():
    with Provider([call("skill", name="refunds"), call("refund", order="A1", cents=4700), "It is paid."]) as provider:
        done = support(**provider.env)
    assert_one_refund_across_a_kill(done, 4700)
    assert "scripted" not in done.stdout
    assert done.stdout.count("completed. It is paid.") == 2
    assert not provider.rejections
    first, second, _ = provider.requests
    assert "Kettlewick" in first.system
    assert "Mossgrove" not in first.system
    assert "plant-care" not in first.system
    assert "full price" in second.last.text
