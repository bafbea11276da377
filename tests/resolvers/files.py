import subprocess


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def document(name, body="Body."):
    return f"---\nname: {name}\ndescription: Does {name}.\n---\n{body}\n"


def skill(folder, body="Body."):
    return write(folder / "SKILL.md", document(folder.name, body))


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def git(folder, *commands):
    """Runs each command, and gives what the last one printed."""
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    for command in commands:
        done = subprocess.run(["git", *settings, *command.split()], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()
