import functools

import pytest

from harness.tools import Remote, workspace
from tests.support.servers import require
from tests.support.sshd import Sshd


@pytest.fixture(scope="module")
def sshd():
    require("sshd", "ssh", "ssh-keygen")
    with Sshd() as server:
        yield server


@pytest.fixture(params=["local", "bubblewrap", "ssh"])
def anywhere(request):
    """A function of a workdir and `workspace`'s options, which gives the tools for each kind of workspace in turn."""
    if request.param == "bubblewrap":
        require("bwrap")
    if request.param != "ssh":
        return lambda workdir, **options: workspace(sandbox=request.param == "bubblewrap", **options)
    remote = functools.partial(Remote, [*request.getfixturevalue("sshd").ssh(), "sh"])
    return lambda workdir, **options: workspace(backend=remote(root=workdir), **options)
