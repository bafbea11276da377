from durable import Remedy

FAILING_APP = """
from durable import HarnessError, Remedy

remedies = iter(Remedy)

def h():
    raise HarnessError("it broke", remedy=next(remedies))
"""
ONCE_FOR_EACH_REMEDY = """
from durable import Remedy
from harness.cli import main

for _ in Remedy:
    main(standalone_mode=False)
"""


def test_no_remedy_tells_a_shell_to_write_python(cli, repo):
    (repo / "failing.py").write_text(FAILING_APP)
    cli.command[1:] = ["-c", ONCE_FOR_EACH_REMEDY]
    lines = cli("sessions", "--app", "failing:h").stderr.splitlines()
    assert lines[0] == "error: it broke: `harness sessions` lists those in this store"
    for remedy, said in zip(Remedy, lines, strict=True):
        assert said.startswith("error: it broke: ") and remedy.value not in said
        assert "()" not in said and "=" not in said
