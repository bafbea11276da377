"""Which commands run unasked. Under --unattended, each that would be asked about is refused."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.files import write
from tests.support.provider import call

pytestmark = pytest.mark.skipif(shutil.which("git") != "/usr/bin/git", reason="needs the system's git")


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def project(repo):
    write(repo, {"a.py": "x = 1\n", "src/b.py": "y = 1\n", ".env": "HIDDEN=1\n"})
    git(repo, "init")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "First")
    return repo


def unasked(cli, steps, *flags, **options):
    """Whether each command ran. A step that is a function changes the project before the next command."""
    todo, answers = list(steps), []

    def script(seen):
        if seen.last.role == "tool":
            answers.append(seen.last.text)
        while todo and callable(todo[0]):
            todo.pop(0)()
        return call("shell", command=todo.pop(0)) if todo else "Done."

    cli.provider.script = script
    cli("run", "--unattended", *flags, "Go.", **options)
    assert "HIDDEN" not in "".join(answers)
    return [not answer.startswith("Not carried out") for answer in answers]


def check(cli, harmless, asked, *flags):
    commands = [*harmless, *asked]
    ran = dict(zip(commands, unasked(cli, commands, *flags), strict=True))
    assert ran == dict.fromkeys(harmless, True) | dict.fromkeys(asked, False)


def test_a_command_runs_unasked_only_if_it_shows_what_the_file_tools_would(cli, project, home):
    write(home, {"notes": "HIDDEN"})
    write(project, {"a.py": "x = 2\n"})
    (project / "out").symlink_to(home / "notes")
    (project / "-n").symlink_to(".env")
    os.link(project / ".env", project / "twin")
    harmless = [
        "pwd; echo 'a * b'",
        "ls -la src 2>/dev/null",
        "cat a.py missing.py 2>/dev/null | grep -n 'x.*' | wc -l",
        f"cd {project} && head -n 5 src/b.py",
        "git status --short && git --no-pager log --oneline -5 && git branch",
        "git diff HEAD -- a.py",
    ]
    asked = [
        *("cat .env", "cat .e*", "cat out", "cat twin", "cat a.py -n", f"cat {home}/notes", "cat ~/notes"),
        *("tail /proc/self/environ", f"ls {home}", "ls ..", "ls -R", "grep -r HIDDEN", "grep -f .env a.py"),
        *("cd src && cat b.py", "echo $HOME", "echo a > a.py", "sort -o a.py", "ls; rm a.py", "./ls", "A=1 ls"),
        *("git log -p", "git show", "git diff HEAD~1", "git branch -D x", "git branch new", "git -c a.b=c status"),
        *("git status -v", "git diff --output=x", f"git diff -- {home}/notes /dev/null"),
    ]
    check(cli, harmless, asked)


def test_git_is_asked_about_where_it_could_run_code_or_show_a_secret(cli, project, home, tmp_path):
    ran, hook, other = tmp_path / "ran", project / ".git/hooks/post-index-change", tmp_path / "other"
    shutil.copytree(project, other)
    states = [
        (["config", "core.fsmonitor", f"touch {ran}"], ["config", "--unset", "core.fsmonitor"]),
        (["config", "filter.x.clean", f"touch {ran}"], ["config", "--unset", "filter.x.clean"]),
        (["config", "include.path", "../more"], ["config", "--unset", "include.path"]),
        (["config", "--global", "diff.x.textconv", "./tool"], ["config", "--global", "--unset", "diff.x.textconv"]),
        (["update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib"], ["update-index", "--force-remove", "lib"]),
    ]
    steps = []
    for there, back in states:
        steps += [lambda there=there: git(project, *there), "git status", lambda back=back: git(project, *back)]
    steps += [lambda: write(hook.parent, {hook.name: f"touch {ran}"}), "git status", hook.unlink]
    steps += [lambda: write(project, {".env": "HIDDEN=2\n"}), "git diff", (project / ".env").unlink, "git diff"]
    steps += ["git status", lambda: shutil.rmtree(project / ".git")]
    steps += [lambda: write(project, {".git": f"gitdir: {other}/.git\n"}), "git log"]
    assert unasked(cli, steps) == [False] * 8 + [True, False]
    assert not ran.exists()


def test_git_is_harmless_in_a_linked_worktree(cli, project, tmp_path):
    git(project, "worktree", "add", tmp_path / "second")
    assert unasked(cli, ["git status"], cwd=tmp_path / "second") == [True]


def test_rules_bind_harmless_commands_and_only_filters_join_an_allowed_one(cli, project):
    harmless = ["cat a.py", "printf hi 2>/dev/null | tail -1"]
    asked = ["cat src/b.py", "git status", "printf hi; cat a.py"]
    check(cli, harmless, asked, "--deny", "read:src/**", "--deny", "shell:git *", "--allow", "shell:printf *")


def test_nothing_is_harmless_that_the_project_or_a_variable_may_have_replaced(cli, project):
    write(project, {"bin/ls": "#!/bin/sh\necho HIDDEN"})
    (project / "bin/ls").chmod(0o755)
    assert unasked(cli, ["ls", "cat a.py"], env={"PATH": f"{project}/bin:{cli.env['PATH']}"}) == [False, True]
    assert unasked(cli, ["pwd"], "--env", "BASH_ENV=./setup") == [False]


def test_a_command_reads_nothing_unasked_past_a_roles_scopes_or_a_hook(cli, project):
    write(project, {".agents/agents/narrow.md": "---\ndescription: Narrow.\ntools: Read(src/**), Bash\n---\nWork."})
    assert unasked(cli, ["cat a.py"], "--role", "narrow") == [False]
    hooks = {"PreToolUse": [{"matcher": "Read", "hooks": [{"type": "command", "command": "exit 2"}]}]}
    write(project, {".claude/settings.json": json.dumps({"hooks": hooks})})
    cli("trust", "--yes")
    assert unasked(cli, ["cat a.py"]) == [False]


def test_a_session_with_harmless_commands_and_a_plan_replays_as_it_ran(cli, project):
    turns = [call("shell", command="ls"), call("shell", command="touch x"), "A plan."]
    cli.script(*turns, *turns)
    cli("run", "--plan", "Go.")
    assert cli("affected").stderr == "Sessions: 1, affected: 0\n"
    write(project, {"AGENTS.md": "Be kind."})
    replayed = cli("replay")
    assert "Replayed: 1, diverged: 0, errors: 0" in replayed.stdout + replayed.stderr
    assert [said.text for said in cli.provider.requests[-1].messages if said.role == "tool"] == [
        said.text for said in cli.provider.requests[2].messages if said.role == "tool"
    ]
