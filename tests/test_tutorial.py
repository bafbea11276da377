"""The tutorial works as it is written: its files are saved, its commands are run, and they print what it shows."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

TUTORIAL = (Path(__file__).parent.parent / "docs/tutorial.md").read_text("utf-8")
SAVED_FILE = re.compile(r"Save this as `([\w.]+)`.*?^```py\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*)\n((?:[^$`].*\n)*)", re.MULTILINE)
SHOWN_PID = "12345"


def test_each_command_prints_what_the_tutorial_shows_and_the_kill_is_real(tmp_path):
    for name, text in SAVED_FILE.findall(TUTORIAL):
        (tmp_path / name).write_text(text, "utf-8")
    _install, make_skills = re.findall(r"^```sh\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)
    subprocess.run(["sh", "-ec", make_skills], cwd=tmp_path, check=True)

    exit_codes = []
    for command, shown in COMMAND_AND_OUTPUT.findall(TUTORIAL):
        with start(command, tmp_path) as process:
            printed = kill_when_told(process) if command == "python start.py" else process.communicate("\n")[0]
        assert printed == shown.replace(SHOWN_PID, str(process.pid)), command
        exit_codes.append(process.returncode)
    assert exit_codes == [0, 0, 0, -signal.SIGKILL, 0, 0]


def start(command, folder):
    program, *arguments = command.split()
    words = [sys.executable, "-u"] if program == "python" else [program]
    return subprocess.Popen([*words, *arguments], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def kill_when_told(process):
    printed = ""
    for line in process.stdout:
        printed += line
        if f"kill -9 {process.pid}" in line:
            os.kill(process.pid, signal.SIGKILL)
    return printed
