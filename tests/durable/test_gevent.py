import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import provider as wire

HOST = Path(__file__).parents[1] / "support/under_gevent.py"


def obey(request):
    """Calls the tool that the user names, and answers with its result."""
    if request.results:
        return request.results[-1]
    name = request.last.text.split()[-1]
    return wire.call(name, command="echo from a shell") if name == "shell" else wire.call(name)


def host(how, provider, api, folder):
    provider.script = obey
    env = os.environ | provider.env | {"MODEL": wire.MODELS[api]}
    done = subprocess.run([sys.executable, HOST, how], env=env, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_greenlets_wait_side_by_side_and_none_takes_itself_for_async_code(provider, api, tmp_path):
    seen = host("first", provider, api, tmp_path)
    assert "use await" in seen.pop("blocking in an async tool")
    assert seen == {
        "first": "hello",
        "iterated": ["", "hello"],
        "together": ["met=True"] * 3,
        "two stores": ["renewed=True"] * 2,
        "loop is seen": [False] * 4,
        "own loop": "ran",
        "after a timeout": "interrupted",
        "shell": "from a shell",
    }


@pytest.mark.parametrize("how", ["late", "without-threads"])
def test_patching_too_late_or_in_part_is_an_error_and_no_hang(provider, tmp_path, how):
    assert "before any other import" in host(how, provider, "openai-chat", tmp_path)["refused"]
