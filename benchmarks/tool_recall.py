"""Recall at 5 of `tool_search` on ToolE: how often a request's labelled tool is among the first five results.

    python benchmarks/tool_recall.py FOLDER

FOLDER is a checkout of HowieHwong/MetaTool, which is MIT-licensed.
"""

import argparse
import csv
import json
import re
from pathlib import Path

from harness import Harness, Tool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    dataset = parser.parse_args().folder / "dataset"
    descriptions = json.loads((dataset / "plugin_des.json").read_text("utf-8"))
    with (dataset / "data/all_clean_data.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    tools = [Tool(_as_name(name), about, {"type": "object"}, print) for name, about in descriptions.items()]
    search = Harness.new(tools=tools, tool_budget=0, store="memory://").snapshot().tools["tool_search"]
    hits = 0
    for row in rows:
        found = re.findall(r"^- ([\w-]+)", search(query=row["Query"]), re.MULTILINE)
        hits += _as_name(row["Tool"]) in found[:5]
    print(f"{len(tools)} tools: recall at 5 is {hits}/{len(rows)} = {hits / len(rows):.1%}")


def _as_name(label: str) -> str:
    return re.sub(r"[^\w-]", "_", label)


if __name__ == "__main__":
    main()
