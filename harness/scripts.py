"""Where a hook or a server runs, and which local scripts it names, as far as reading its command can tell."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from harness.manifest import hash_of
from resolvers import Hook, Server, Skill, project_root

__all__ = ["Scripts", "filled_in", "script_fault", "unset_variables", "variables_of"]

_MOST_FILES = 300
_MOST_BYTES = 1_000_000
_ENDINGS = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".lua", ".jq")
_RUNS_THE_NEXT_WORD = re.compile(r"(?:.*/)?(?:\.|source|(?:ba|z|da)?sh|python[\d.]*|node|bun|deno|tsx|ruby|perl)")
_TASK_FILES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
}
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s;&|()<>`=,])+""")
_QUOTES = re.compile("['\"]")
_NOT_RUN = re.compile(r"^\s*(?:#|//).*|>>?\s*\S+", re.MULTILINE)  # Comments, and files that are written to.
_MORE_THAN_WORDS = re.compile(r"[;&|()<>`$*?\[\n]")
_AT_THE_ROOT = re.compile(r"\$\(git rev-parse --show-toplevel\)")
_GOING_TO_THE_ROOT = re.compile(r"""\A\s*cd\s+"?\$\{?CLAUDE_PROJECT_DIR\}?"?\s*(?:&&|;)""")
_NEVER_SET = re.compile(
    r"(?:\$\{?|\b(?:environ|getenv|env|ENV)\W+(?:get\W+)?)"
    r"((?:CLAUDE_)?TOOL_(?:INPUT|NAME|OUTPUT|RESULT)\w*|CLAUDE_FILE_PATHS?)\b(?!:?-\$)"  # Unless another stands in.
)
_VARIABLE = re.compile(r"\$\{(?P<braced>\w+)(?::?-[^}]*)?\}|\$(?P<bare>\w+)")


def _project_of(item: Hook | Server | Skill, workdir: Path) -> Path:
    """The folder that its command starts in: that of its settings if it holds the workdir, else the project's root."""
    workdir = Path(os.path.realpath(workdir))
    if not isinstance(item, Skill) and item.root and not item.plugin_root:
        root = Path(os.path.realpath(item.root))
        if workdir.is_relative_to(root) or not workdir.is_dir():
            return root
    return project_root(workdir)


def variables_of(item: Hook | Server, workdir: Path) -> dict[str, str]:
    """The places that other products give a command as variables."""
    variables = {"CLAUDE_PROJECT_DIR": str(_project_of(item, workdir))}
    if item.plugin_root:
        from platformdirs import user_data_path

        data = user_data_path("pigo-harness") / "plugins" / re.sub(r"[^\w-]", "-", item.scope or "plugin")
        for prefix in ("CLAUDE_", ""):
            variables |= {f"{prefix}PLUGIN_ROOT": item.plugin_root, f"{prefix}PLUGIN_DATA": str(data)}
    return variables


def filled_in(text: str, variables: Mapping[str, str]) -> str:
    """The text with these variables replaced. Any others stay as they are."""
    return _VARIABLE.sub(lambda found: variables.get(found["braced"] or found["bare"], found[0]), text)


def script_fault(hook: Hook, workdir: Path) -> str | None:
    """Why the script that a hook starts cannot run, if that is so. Only a plain command is judged."""
    variables = {**variables_of(hook, workdir), "HOME": str(Path.home())}
    command = _GOING_TO_THE_ROOT.sub("", _AT_THE_ROOT.sub("${GIT_ROOT}", hook.command))
    if command != hook.command:
        variables["GIT_ROOT"] = str(project_root(Path(variables["CLAUDE_PROJECT_DIR"])))
    try:
        written = shlex.split(command) if hook.args is None else [hook.command, *hook.args]
    except ValueError:
        return None
    if any(_MORE_THAN_WORDS.search(filled_in(word, dict.fromkeys(variables, ""))) for word in written):
        return None
    words = [os.path.expanduser(filled_in(word, variables)) for word in written]
    if not (script := _script_among(words)):
        return None
    path = os.path.normpath(os.path.join(variables["CLAUDE_PROJECT_DIR"], script))
    if not os.path.exists(path):
        return f"{path} does not exist"
    return f"{path} is not executable" if script == words[0] and not os.access(path, os.X_OK) else None


def unset_variables(hook: Hook, workdir: Path) -> list[str]:
    """The variables from which a hook or its scripts expect the event, though no product sets them."""
    scripts = [_content(path).decode(errors="replace") for path in Scripts(hook, workdir).checksums]
    text = "\n".join([hook.command, *(_NOT_RUN.sub("", script) for script in scripts)])
    names = dict.fromkeys(_NEVER_SET.findall(text))
    return [name for name in names if not re.search(rf"\b{name} ?=(?!=)|\bread [-\w ]*\b{name}\b", text)]


def _script_among(words: list[str]) -> str:
    """The file that a command runs, or nothing if it names only a program on the PATH."""
    match words:
        case ["uv", "run", script, *_] if script.endswith(_ENDINGS):
            return script
        case [program, script, *_] if _RUNS_THE_NEXT_WORD.fullmatch(program) and script.endswith(_ENDINGS):
            return script
        case [program, *_] if "/" in program and "=" not in program:
            return program
    return ""


class Scripts:
    """The scripts that a hook, a server or a skill names, and those that they name in turn.

    `checksums` has one for each path. Programs outside the project, the plugin and the home folder are left out.
    """

    def __init__(self, item: Hook | Server | Skill, workdir: Path) -> None:
        self.checksums: dict[str, str] = {}
        project = str(_project_of(item, workdir))
        if isinstance(item, Skill):
            own = item.plugin_root or item.dir or project
            variables = {"CLAUDE_SKILL_DIR": item.dir or "", "CLAUDE_PLUGIN_ROOT": own, "CLAUDE_PROJECT_DIR": project}
            folders = [str(workdir), item.dir or project]
            words = _words_in("\n".join([*item.commands, item.code or ""]))
        else:
            own, variables = item.root or project, variables_of(item, workdir)
            folders = [item.plugin_root or project]
            if isinstance(item, Server):
                folders.append(os.path.join(folders[0], filled_in(item.cwd or "", variables)))
            words = _words_of(item)
        self._variables = {**variables, "HOME": str(Path.home()), "workspaceFolder": project}
        self._tops = (project, os.path.realpath(own), str(Path.home()))
        self._add_all(words, [project, *folders])

    @property
    def checksum(self) -> str:
        return hash_of(json.dumps(self.checksums, sort_keys=True).encode())

    def _add_all(self, words: Sequence[str], folders: Sequence[str]) -> None:
        waiting = [(words, folders)]
        while waiting and len(self.checksums) < _MOST_FILES:
            for path in self._named(*waiting.pop(0)):
                if path not in self.checksums and any(Path(path).is_relative_to(top) for top in self._tops):
                    content = _content(path)
                    self.checksums[path] = hash_of(content)
                    its_folders = [*folders, os.path.dirname(os.path.realpath(path))]
                    waiting.append((_words_in(content.decode(errors="replace")), its_folders))

    def _named(self, words: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
        folders = list(folders)
        for before, word in dict.fromkeys(pairwise(["", *words])):
            # What an unknown variable holds is most likely one of the folders.
            name = os.path.expanduser(_VARIABLE.sub("", filled_in(word, self._variables)))
            if before == "cd" and len(folders) < _MOST_FILES:
                folders.append(os.path.join(folders[0], name))
            surely = _surely_scripts(before, name)
            for spelling in dict.fromkeys([*surely, name] if "/" in name else surely):
                for path in _files_called(spelling, folders):
                    if spelling in surely or os.access(path, os.X_OK):
                        yield path


def _surely_scripts(before: str, name: str) -> list[str]:
    """What a word stands for, if it is code whatever the file's mode."""
    names = list(_TASK_FILES.get(name, ()))
    if name.endswith(_ENDINGS) or _RUNS_THE_NEXT_WORD.fullmatch(before):
        names.append(name)
    if before in ("-m", "import", "from", "require"):
        module = name.lstrip(".").replace(".", "/")
        names += [f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"]
        names += [f"{name}{ending}" for ending in (".js", ".ts", "/index.js")]
    return names


def _files_called(name: str, folders: Sequence[str]) -> list[str]:
    paths = [os.path.join(folder, name.lstrip("/")) for folder in folders]
    if os.path.isabs(name):
        paths.append(name)
    return [path for path in dict.fromkeys(map(os.path.normpath, paths)) if os.path.isfile(path)]


def _words_of(item: Hook | Server) -> list[str]:
    if isinstance(item, Hook) and item.args is None:
        return _words_in(item.command)
    arguments = list(item.command) if isinstance(item, Server) else [item.command, *(item.args or ())]
    return [*arguments, *_words_in("\n".join(arguments))]  # One of them may be a line for `sh -c`.


def _words_in(script: str) -> list[str]:
    """Read with quotes and without, as a name may hold a space, and quotes may hold a command."""
    script = _NOT_RUN.sub("", script)
    quoted = [_QUOTES.sub("", word) for word in _WORD.findall(script)]
    return [*quoted, *_WORD.findall(_QUOTES.sub("", script))]


def _content(path: str) -> bytes:
    """Of `package.json` only its scripts, and of a large program only its size and age."""
    try:
        status = os.stat(path)
        if status.st_size > _MOST_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}".encode()
        content = Path(path).read_bytes()
    except OSError:
        return b""
    if os.path.basename(path) == "package.json":
        try:
            return "".join(f"{name}: {line}\n" for name, line in json.loads(content)["scripts"].items()).encode()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return content
    return content
