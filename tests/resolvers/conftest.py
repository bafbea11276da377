import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (path := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(path))
    for name in "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME":
        monkeypatch.delenv(name, raising=False)
    return path


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    return tmp_path / "repo"
