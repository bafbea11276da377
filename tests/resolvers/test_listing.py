import os
import random
import subprocess

from resolvers import Listing, fs, gather
from tests.resolvers.files import write

FOLDERS = ["", "a", "b", "a.d", "a/a", "a/b", "b/a", "a/b/a"]
FILES = ["x.c", "y", "#z", "s ", "*"]
SEGMENTS = ["a", "b", "*", "**", "*.c", "a.*", "y", "x.?", "[ab]", "[!a]", "[^a]", "*.*", "\\*", "\\#z", "s\\ "]


def files_below(listing):
    for name, kind in listing.entries.items():
        if listing.is_ignored(name):
            continue
        if kind == "dir":
            yield from files_below(listing.below(name))
        else:
            yield os.path.join(listing.path, name)


def seen(repo):
    return sorted(os.path.relpath(path, repo) for path in files_below(Listing.of(repo, repo)))


def any_pattern(chance):
    path = "/".join(chance.choices(SEGMENTS, k=chance.choice([1, 1, 2, 3])))
    return chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + path + chance.choice(["", "", "/", " "])


def test_a_walk_sees_what_git_sees_whatever_the_patterns(repo):
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    for folder in FOLDERS:
        for name in FILES:
            write(repo / folder / name, "")
    chance = random.Random(1)
    for _ in range(150):
        for path in ".gitignore", "a/.gitignore", ".git/info/exclude":
            write(repo / path, "\n".join(any_pattern(chance) for _ in range(3)))
        listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=repo, text=True)
        assert seen(repo) == sorted(listed.split("\0")[:-1])


def test_a_pattern_with_many_stars_ignores_what_it_matches_and_stalls_on_nothing(repo):
    write(repo / ".gitignore", "*a" * 30 + "[b]\n" + "**/a/" * 30 + "[b]\n.gitignore")
    kept = ["a/" * 60 + "a", "a" * 200]
    for name in (*kept, "a/" * 60 + "b", "a" * 200 + "b"):
        write(repo / name, "")
    assert seen(repo) == kept


def test_many_costly_patterns_end_the_search_for_instructions(repo):
    write(repo / ".gitignore", "".join(f"*a*a*a*[{number}]\n" for number in range(5000)))
    for number in range(100):
        write(repo / f"{'a' * 200}{number}x/AGENTS.md", "Rules.")
    found, diagnostics = gather([fs.instructions("AGENTS.md")], repo)
    assert (len(found), [item.code for item in diagnostics]) == (49, ["walk-stopped"])


def test_like_git_a_walk_follows_no_link_to_an_ignore_file(repo):
    (repo / ".gitignore").symlink_to(write(repo / "patterns", "*"))
    assert seen(repo) == [".gitignore", "patterns"]
