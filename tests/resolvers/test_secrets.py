import uuid

import fsspec
import pytest

from resolvers import bundle, fs, gather, holds_secrets, layer
from tests.resolvers.files import codes, document, skill, write

SECRET = """
.env .ENV .env.local .env.production.local deploy/prod.env .envrc .dev.vars id_rsa keys/id_ed25519 /home/a/.ssh/work
server.key example.com.key tls/privkey.pem app.p12 .netrc .git-credentials .npmrc .pypirc .pgpass .aws/credentials
.kube/config .docker/config.json .config/gh/hosts.yml .claude/.credentials.json .codex/auth.json terraform.tfstate
application_default_credentials.json service-account.json .streamlit/secrets.toml .aws/./credentials
.env~ .env.bak server.key.old .aws/credentials.backup terraform.tfstate.backup secrets.yaml.orig
"""
ORDINARY = """
.env.example .env.sample .env.local.template .env.dist example.env env.py environment.yml .env/lib/site.py .env.md
id_rsa.pub .ssh/known_hosts keyboard.py config .aws/config config.json locales/en/auth.json docs/secrets.md
credentials.py credentials.json.example secrets.example.yaml AGENTS.md .env.example.bak main.py~ notes.old
"""


def test_a_path_tells_whether_a_file_usually_holds_secrets():
    assert [path for path in SECRET.split() if not holds_secrets(path)] == []
    assert [path for path in ORDINARY.split() if holds_secrets(path)] == []


def rules(workdir, *resolvers):
    items, diagnostics = gather(resolvers or fs.standard_instructions(), workdir)
    return [item.content for item in items], codes(diagnostics)


@pytest.mark.parametrize("path", [".env", ".env.", "./a/../.env", "link.md", "keys/credentials", ".env.local"])
@pytest.mark.parametrize("importer", ["AGENTS.md", "web/AGENTS.md"])
def test_a_repository_cannot_import_its_secrets_by_any_name(repo, importer, path):
    folder = write(repo / importer, f"See @{path}").parent
    for name in ".env", ".aws/credentials", "settings":
        write(folder / name, "hunter2")
    for link, target in {"link.md": ".env", "keys": ".aws", ".env.local": "settings"}.items():
        (folder / link).symlink_to(target)
    assert rules(repo) == ([f"See @{path}"], ["secret-file"])


def test_the_refusal_names_the_line_and_costs_no_other_import(repo):
    write(repo / "AGENTS.md", "@.env.example\n@.env")
    write(repo / ".env.example", "KEY=")
    write(repo / ".env", "KEY=hunter2")
    items, (refusal,) = gather(fs.standard_instructions(), repo)
    assert [item.content for item in items] == ["@.env.example\n@.env", "KEY="]
    assert (refusal.source, refusal.line, refusal.severity) == (str(repo / "AGENTS.md"), 2, "warning")
    assert f"the import of {repo}/.env is left out" in refusal.fix


@pytest.mark.parametrize(
    "link", ["AGENTS.md", "web/CLAUDE.md", "skills/a/SKILL.md", "skills/a.md", "skills", "agents/a.md"]
)
def test_no_artifact_is_read_through_a_link_to_secrets(repo, link):
    (repo / link).parent.mkdir(parents=True, exist_ok=True)
    (repo / link).symlink_to(write(repo / ".env", document("a", "hunter2")))
    skills = layer([fs.skills("skills")], repo)
    agents = layer([fs.agents("agents")], repo)
    contents, faults = rules(repo)
    assert [*skills, *agents, *contents] == []
    assert [*codes(skills.diagnostics + agents.diagnostics), *faults] == ["secret-file"]


def test_a_bundled_link_cannot_disguise_secrets(repo):
    folder = skill(repo / "skills/a").parent
    (folder / "notes.md").symlink_to(write(folder / ".env", "hunter2"))
    item = layer([fs.skills("skills")], repo)["a"]
    assert "notes.md" not in bundle.files(item)
    with pytest.raises(OSError, match="secret-file"):
        bundle.read(item, "notes.md")


def test_a_remote_source_cannot_import_secrets(repo):
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{url}/AGENTS.md": b"@.env", f"{url}/.env": b"hunter2"})
    assert rules(repo, fs.instructions(f"{url}/AGENTS.md")) == (["@.env"], ["secret-file"])


def test_the_user_may_import_their_own_secrets(repo, home):
    write(home / ".claude/CLAUDE.md", "@more.md")
    more = write(home / ".claude/more.md", f"@~/.env @{repo}/.env").read_text()
    write(home / ".env", "mine")
    write(repo / ".env", "the project's")
    assert rules(repo) == rules(home) == (["@more.md", more, "mine", "the project's"], [])


def test_in_the_home_folder_its_own_file_may_import_secrets_and_a_download_may_not(home):
    for folder in home, home / "download":
        write(folder / "AGENTS.md", "@.env")
        write(folder / ".env", folder.name)
    assert rules(home) == (["@.env", "home", "@.env"], ["secret-file"])


def test_a_repositorys_file_gains_no_trust_when_the_user_imports_it(repo, home):
    mine = write(home / ".agents/AGENTS.md", f"@{repo}/notes.md @{repo}/link.md").read_text()
    write(repo / "notes.md", "@.env @~/diary.md")
    write(home / "diary.md", "private")
    (repo / "link.md").symlink_to(write(repo / ".env", "hunter2"))
    assert rules(repo) == ([mine, "@.env @~/diary.md"], ["secret-file", "outside-repository", "secret-file"])
