import pytest

from durable import HarnessError, Remedy
from harness.cli import errors


@pytest.mark.parametrize("remedy", Remedy)
def test_no_remedy_tells_a_shell_to_write_python(remedy, capsys):
    errors.report(HarnessError("it broke", remedy=remedy))
    said = capsys.readouterr().err
    assert said.startswith("error: it broke: ")
    assert "()" not in said and "=" not in said


def test_a_remedy_with_no_words_for_the_shell_is_given_in_the_librarys(monkeypatch, capsys):
    monkeypatch.delitem(errors._AT_A_SHELL, Remedy.RESUME)
    errors.report(HarnessError("it broke", remedy=Remedy.RESUME))
    assert capsys.readouterr().err == "error: it broke: resume() carries the run on\n"
