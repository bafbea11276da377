import hashlib
import subprocess
import sys
import time

import pytest

from resolvers import fs, gather
from tests.resolvers.files import codes, write


def load(workdir, *resolvers):
    items, diagnostics = gather(resolvers or fs.standard_instructions(), workdir)
    return [(item.content, item.dir) for item in items], diagnostics


def test_the_users_come_first_then_root_to_workdir_then_the_nested(repo, home):
    write(home / ".agents/AGENTS.md", "user")
    write(repo.parent / "AGENTS.md", "above the repository")
    for path in "AGENTS.md", "CLAUDE.md", "a/CLAUDE.md", "a/b/AGENTS.md", "a/b/c/d/CLAUDE.md", "other/AGENTS.md":
        write(repo / path, path)
    assert load(repo / "a/b")[0] == [
        ("user", None),
        ("AGENTS.md", "../.."),
        ("CLAUDE.md", "../.."),
        ("a/CLAUDE.md", ".."),
        ("a/b/AGENTS.md", "."),
        ("a/b/c/d/CLAUDE.md", "c/d"),
    ]
    assert [item.nested for item in gather(fs.standard_instructions(), repo / "a/b")[0]] == [False] * 5 + [True]
    assert load(repo, fs.instructions("other/AGENTS.md"), fs.instructions(repo / "a"))[0] == [
        ("other/AGENTS.md", None),
        ("a/CLAUDE.md", None),
    ]


def test_imports_follow_their_importer_unless_in_code_or_missing(repo):
    text = (
        "See @docs/a.md. Mail me@no.md, @missing, @docs or @/.\n`see @no.md` ``a ` @no.md``\n"
        "````\n```\n@no.md\n````\n- ~~~\n  @no.md\n  ~~~\n(@my\\ b.md)"
    )
    write(repo / "AGENTS.md", text)
    write(repo / "docs/a.md", "A @../AGENTS.md @c.md")
    for name in "docs/c.md", "my b.md", "no.md":
        write(repo / name, name)
    items, diagnostics = load(repo)
    assert ([content for content, _ in items], diagnostics) == (
        [text, "A @../AGENTS.md @c.md", "docs/c.md", "my b.md"],
        (),
    )


def test_a_file_is_never_in_the_prompt_twice_but_each_folder_gets_its_own(repo):
    write(repo / "AGENTS.md", "root")
    write(repo / "CLAUDE.md", "@AGENTS.md")
    write(repo / "shared.md", "shared")
    for folder in "ab":
        write(repo / folder / "AGENTS.md", "@../shared.md @../AGENTS.md")
    items, _ = load(repo, fs.instructions("AGENTS.md"), fs.instructions("./CLAUDE.md"))
    assert [item for item in items if "@" not in item[0]] == [("root", "."), ("shared", "a"), ("shared", "b")]


def test_a_repositorys_imports_cannot_leave_it_but_the_users_may(repo, home):
    secret = write(home / "secret.md", "secret")
    write(repo / ".git/config", "token")
    (repo / "link.md").symlink_to(secret)
    write(repo / "AGENTS.md", f"@~/secret.md\n@{secret}\n@../home/secret.md\n@link.md\n@.git/config")
    items, diagnostics = load(repo)
    assert len(items) == 1
    assert [(d.code, d.line) for d in diagnostics] == [("outside-repository", n) for n in range(1, 6)]
    write(home / ".agents/AGENTS.md", "@~/secret.md")
    assert ("secret", None) in load(repo)[0]


def test_a_home_kept_in_git_does_not_widen_a_download(home):
    (home / ".git").mkdir()
    write(home / "secret.md", "secret")
    write(home / "download/AGENTS.md", "@../secret.md")
    assert load(home / "download")[0] == [("@../secret.md", ".")]


def test_the_walk_skips_ignored_and_linked_folders(repo):
    write(repo / ".gitignore", "build/\n/top\ngen/**\n!gen/keep\n*.eg[g]\n!\n[\n")
    write(repo / ".git/info/exclude", "mine")
    write(repo / "web/.gitignore", "out\n!build")
    kept = [".github/workflows", "gen", "gen/keep", "out", "web/build", "web/build/sub", "web/top"]
    for folder in [
        *kept,
        "build",
        "top",
        "gen/x",
        "a.egg",
        "mine",
        "web/out",
        "web/build/out",
        ".claude/worktrees/x",
        "node_modules/x",
    ]:
        write(repo / folder / "AGENTS.md", folder)
    (repo / "link").symlink_to("out")
    assert load(repo) == ([(folder, folder) for folder in kept], ())


def test_a_walk_that_stops_early_says_so_and_keeps_the_shallowest(repo):
    (repo / "a").mkdir()
    for number in range(10_000):
        (repo / f"a/{number}").mkdir()
    for folder in "a/deep", "z":
        write(repo / folder / "AGENTS.md", folder)
    items, diagnostics = load(repo)
    assert (items, codes(diagnostics)) == ([("z", "z")], ["walk-stopped"])


def test_an_endless_chain_of_imports_is_refused(repo):
    write(repo / "AGENTS.md", "@0.md")
    for n in range(20):
        write(repo / f"{n}.md", f"@{n + 1}.md")
    items, diagnostics = load(repo)
    assert (len(items), codes(diagnostics)) == (11, ["too-large"])


def test_a_rebuild_sees_new_files_imports_and_ignores(repo):
    for path, text, count in [
        ("AGENTS.md", "@docs/later.md", 1),
        ("docs/later.md", "later", 2),
        ("docs/AGENTS.md", "nested", 3),
        (".gitignore", "misc", 3),
        (".gitignore", "docs", 2),
    ]:
        write(repo / path, text)
        time.sleep(0.06)  # Past the window in which nothing cached is trusted.
        assert len(load(repo)[0]) == count


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("`a\nb` and `c`\n@a.md", 3),
        ("```\n@a.md\n```\n@a.md", 4),
        ("# Rules\n\n    @a.md", 3),
        ("<details>\n@a.md\n</details>", 2),
        ("- one `\n- @a.md `", 2),
        ("> ```\n> code\n\n@a.md", 4),
        ("\\` @a.md \\`", 1),
        ("<details>\n```\n@a.md\n```\n</details>", None),
        ("1. Run:\n\n       ```\n       @a.md\n       ```", None),
        ("> ~~~\n> @a.md\n> ~~~", None),
        ("A `span\n@a.md` over two lines", None),
        ("- <!-- @a.md -->", None),
        ("```\nnever closed\n\n@a.md", None),
    ],
)
def test_markdown_decides_what_is_an_import_and_on_which_line(repo, text, line):
    write(repo / "AGENTS.md", text)
    write(repo / "a.md", b"\xff")
    assert [d.line for d in load(repo)[1]] == ([] if line is None else [line])


def test_an_import_names_its_importer_and_that_is_no_part_of_its_digest(repo):
    top = write(repo / "AGENTS.md", "@link.md")
    real = write(repo / "docs/real.md", "@last.md")
    last = write(repo / "docs/last.md", "Last.")
    (repo / "link.md").symlink_to(real)
    items, _ = gather([fs.instructions("AGENTS.md")], repo)
    assert [(item.source, item.imported_by) for item in items] == [
        (str(top), None),
        (str(real), str(top)),
        (str(last), str(real)),
    ]
    stored = f'{{"source":"{last}","content":"Last.","dir":".","label":"docs/last.md"}}'
    assert items[2].digest == hashlib.sha256(stored.encode()).hexdigest()


def test_only_so_much_markdown_is_parsed_for_imports(repo):
    write(repo / "AGENTS.md", "\n@a.md `b`" + "\nb" * 100_000)
    write(repo / "a.md", "a")
    items, diagnostics = load(repo)
    assert (len(items), [(d.code, d.line) for d in diagnostics]) == (1, [("too-large", 2)])


def test_a_usual_project_is_built_without_loading_a_markdown_or_pattern_parser(repo):
    write(repo / "AGENTS.md", "Use `pytest` with @pytest.fixture.")
    write(repo / ".gitignore", "*.pyc\nbuild/\n")
    write(repo / "src/AGENTS.md", "@../AGENTS.md")
    script = (
        "import sys, pathlib; from resolvers import fs, gather; "
        "found, _ = gather(fs.standard_instructions(), pathlib.Path.cwd()); "
        "print(len(found), {'markdown_it'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=repo, text=True) == "2 set()\n"
