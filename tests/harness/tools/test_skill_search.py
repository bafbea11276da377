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


def found(query, about):
    skills = [Skill(name=name, description=text, body="Body.") for name, text in about.items()]
    search = Harness.new(skills=[code.skills(*skills)], skill_budget=1).snapshot().tools["skill_search"]
    return re.findall(r"^- ([\w-]+):", search(query=query), re.MULTILINE)


def test_a_word_in_a_name_counts_even_if_every_description_has_it():
    about = {f"export-{thing}": "Reports." for thing in "abcdefghi"} | {f"close-{n}": "Reports." for n in range(20)}
    about["export-reports"] = "Reports, with the forms and approvals that the office requires."
    assert found("export the reports", about)[0] == "export-reports"


@pytest.mark.parametrize("query", ["get me", "Get Me", "get_me", "getMe"])
def test_a_name_comes_first_however_its_words_are_joined(query):
    about = {f"get-{thing}": "Get one." for thing in "abcdefghi"} | {"get-me": "The details of the signed-in user."}
    assert found(query, about)[0] == "get-me"


CRAFTS = {
    "darkroom": "Develops a photo.",
    "herbarium": "Presses plants for a botanist.",
    "ledger": "Keeps the finances of a club.",
    "mentor": "Plans a career.",
    "orchard": "Grafts apples, with a knife.",
    "beekeeping": "Tends hives.",
    "parts": "Orders item 12345 by whatsapp.",
}


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("photography", ["darkroom"]),
        ("financial", ["ledger"]),
        ("herb", ["herbarium"]),
        ("herbs", ["herbarium"]),
        ("applesauce", ["orchard"]),
        ("photography" + "x" * 1900, ["darkroom"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_word_finds_one_that_it_begins_or_that_begins_it(query, names):
    assert found(query, CRAFTS) == names


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("deploy", "deployment"),
        ("play", "playwright"),
        ("query", "querystring"),
        ("news", "newsletter"),
        ("feed", "feedback"),
        ("string", "stringify"),
        ("mongo", "mongod"),
    ],
)
def test_a_beginning_is_found_although_it_looks_like_a_word_with_an_ending(short, long):
    assert found(short, CRAFTS | {"wanted": f"Handles {long}."}) == ["wanted"]


@pytest.mark.parametrize("query", ["bee", "cars", "botched", "finalist", "withdraw", "what", "1234", "xylophone"])
def test_a_few_shared_letters_a_stop_word_or_part_of_a_number_find_nothing(query):
    assert found(query, CRAFTS) == []


def test_the_word_itself_comes_before_a_rarer_word_that_it_begins_with():
    about = CRAFTS | {f"studio-{n}": "Teaches photography." for n in range(7)}
    assert found("photography", about) == [*(f"studio-{n}" for n in range(7)), "darkroom"]


def test_a_body_is_searched_for_whole_words_only():
    skills = code.skills(Skill(name="darkroom", description="Develops film.", body="Hang each photo to dry."))
    search = Harness.new(skills=[skills], skill_budget=1).snapshot().tools["skill_search"]
    assert ["- darkroom:" in search(query=query) for query in ("photos", "photography")] == [True, False]


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public skills")
def test_most_queries_find_their_public_skill():
    report = subprocess.check_output([sys.executable, ROOT / "benchmarks/recall.py", PUBLIC], text=True)
    tuning, held_out = map(float, re.findall(r"([\d.]+)%", report))
    assert min(tuning, held_out) >= 80
