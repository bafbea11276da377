"""What is at each of many paths, found with one script."""

import os
import stat
from typing import NamedTuple

# Takes paths that end in NUL, and prints a record of each that ends in "//\n", which no path has in it.
# The second form of `stat` is that of macOS and the BSDs.
# As for git, nothing is behind a link. A file that cannot be read gets the mode 0.
_EACH = r"""
for path; do
    shift
    path=${path%/}
    above=./$path
    while above=${above%/*}; [ "$above" != . ] && [ ! -h "$above" ]; do :; done
    if [ "$above" != . ] || { [ ! -h "./$path" ] && [ ! -e "./$path" ]; }; then printf "gone ./%s//\n" "$path"
    elif [ -h "./$path" ] || [ -r "./$path" ]; then set -- "$@" "./$path"
    else printf "0 0 0 0:0 ./%s//\n" "$path"; fi
done
[ $# != 0 ] || exit 0
stat -c "%f %s %Z %u:%g %n//" "$@" 2>/dev/null || stat -c %f . >/dev/null 2>&1 ||
    stat -f "%Xp %z %c %u:%g %N//" "$@" || :
"""
EXAMINE = f"examine() {{ xargs -0 -n 200 sh -c '{_EACH}' sh; }}\n"


class Fact(NamedTuple):
    mode: int
    size: int
    changed_at: int
    owner: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def can_be_recorded(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)


def facts_in(output: bytes) -> dict[str, Fact | None]:
    """By path, with None where there is nothing."""
    facts: dict[str, Fact | None] = {}
    for record in os.fsdecode(output).split("//\n")[:-1]:
        fields, _, path = record.partition(" ./")
        if fields == "gone":
            facts[path] = None
        else:
            mode, size, changed_at, owner = fields.split()
            facts[path] = Fact(int(mode, 16), int(size), int(changed_at), owner)
    return facts
