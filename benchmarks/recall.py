"""Recall at 5 of `skill_search`: how often one of a query's model-labelled skills is among the first five results.

    python benchmarks/recall.py FOLDER

FOLDER holds checkouts of obra/superpowers and wshobson/agents. The queries and their split are in recall_queries.tsv.
"""

import argparse
import logging
from pathlib import Path

from durable import ToolResult
from harness import Harness
from harness.testing import ScriptedModel, call
from resolvers import code, fs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true", help="run the tuning half alone, and list its misses")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    lines = Path(__file__).with_name("recall_queries.tsv").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    everything = Harness.new(skills=[fs.skills(options.folder.resolve())], store="memory://").snapshot().skills
    # Agent definitions in the folder would count as single-file skills.
    skills = code.skills(*(skill for skill in everything.values() if skill.source.endswith("SKILL.md")))
    h = Harness.new(skills=[skills], skill_budget=1, store="memory://")
    folders = {key: Path(skill.dir or "").name for key, skill in h.snapshot().skills.items()}
    if missing := {label for _, labels in rows for label in labels.split()} - set(folders.values()):
        parser.error(f"{options.folder} lacks {len(missing)} of the labelled skills, such as {min(missing)}")
    print(f"{len(folders)} skills")
    for half, queries in [("tuning", rows[::2]), ("held out", rows[1::2])][: 1 if options.tuning else 2]:
        model = ScriptedModel([[call("skill_search", query=query) for query, _ in queries], "Done."])
        agent = h.agent(half, model=model)
        agent.run("Search.").wait()
        entries = agent.entries().wait()
        answers = {entry.call_id: entry.text for entry in entries if isinstance(entry, ToolResult)}
        calls = [asked for entry in entries for asked in getattr(entry, "calls", ())]
        hits = 0
        for (query, labels), asked in zip(queries, calls, strict=True):
            keys = [line.removeprefix("- ").partition(": ")[0] for line in answers[asked.call_id].splitlines()]
            found = [folders[key] for key in keys[:5] if key in folders]
            if set(found) & set(labels.split()):
                hits += 1
            elif options.tuning:
                print(f"  {query!r}: wanted {labels}, got {' '.join(found)}")
        print(f"{half}: recall at 5 is {hits}/{len(queries)} = {hits / len(queries):.1%}")
    h.close().wait()


if __name__ == "__main__":
    main()
