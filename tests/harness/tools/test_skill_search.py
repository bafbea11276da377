import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Harness, Skill
from resolvers import code

ROOT = Path(__file__).parents[3]
PUBLIC = ROOT.parent / "shared/data/public"
ABOUT = {
    "zh": "用于数据库迁移和PostgreSQL备份",
    "ja": "請求書をメールで送信します",
    "ko": "회의록을 요약합니다",
    "th": "แปลเอกสารเป็นภาษาอังกฤษ",
    "fr": "Rédiger un résumé",
    "hives": "Keeping bees",
    "mites": "Treating varroa",
}
SKILLS = [Skill(name=name, description=about, body="Body.") for name, about in ABOUT.items()]
SKILLS[5] = SKILLS[5].model_copy(update={"body": "Use for a swarm, or varroa."})


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("帮我迁移数据库", ["zh"]),
        ("库", ["zh"]),
        ("postgresql", ["zh"]),
        ("請求書の作成", ["ja"]),
        ("ﾒｰﾙ", ["ja"]),
        ("회의록 요약", ["ko"]),
        ("ช่วยแปลเอกสาร", ["th"]),
        ("re\u0301sume\u0301", ["fr"]),
        ("swarming", ["hives"]),
        ("varroa", ["mites", "hives"]),
        ('"*( ・ NEAR', []),
        ("", []),
    ],
)
def test_search_finds_words_in_any_script_and_ranks_a_description_over_a_body(query, names):
    search = Harness.new(skills=[code.skills(*SKILLS)], skill_budget=1).snapshot().tools["skill_search"]
    assert re.findall(r"^- (\w+):", search(query=query), re.MULTILINE) == names


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public skills")
def test_most_queries_find_their_public_skill():
    report = subprocess.check_output([sys.executable, ROOT / "benchmarks/recall.py", PUBLIC], text=True)
    tuning, held_out = map(float, re.findall(r"([\d.]+)%", report))
    assert min(tuning, held_out) >= 80
