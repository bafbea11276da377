"""The Python in the manual runs: each page's blocks in order, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import Provider, call

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
RUNNER = """
import ast, asyncio, sys
code = compile(open(sys.argv[1], encoding="utf-8").read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, globals()):
    asyncio.run(coroutine)
"""


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if BLOCK.search(page.read_text("utf-8"))], ids=name)
def test_a_pages_code_runs(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_readmes_example_runs_on_the_real_sdk(tmp_path, monkeypatch):
    with Provider([call("refund", order="A1", cents=500), "Refunded.", "Five dollars."]) as provider:
        for variable, value in provider.env.items():
            monkeypatch.setenv(variable, value)
        done = run_page(PAGES[0], tmp_path)
    assert (done.stdout, done.stderr) == ("Refunded.\nFive dollars.\n", "")
    assert provider.requests[-1].results == ["Refunded 500 cents of A1."]


def run_page(page, folder):
    script = folder / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    return subprocess.run([sys.executable, "-c", RUNNER, script], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "AGENTS.md"], ids=name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
