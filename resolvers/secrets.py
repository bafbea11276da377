"""Where secrets are usually kept: in certain files, and in parts of a URL."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase, translate
from functools import cached_property, lru_cache

# A file's name, or its folder's name and its own, in lower case.
_SECRET_FILES = (
    # Environment variables.
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".envrc.*", ".flaskenv", ".dev.vars", ".dev.vars.*"),
    # Private keys, and stores of them.
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key", ".ssh/*", ".gnupg/*"),
    *("*.pem", "*.key", "*.ppk", "*.p8", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx"),
    # Version control, package registries and databases.
    *(".netrc", "_netrc", ".git-credentials", "git/credentials", "gh/hosts.yml", ".htpasswd"),
    *(".npmrc", ".pypirc", ".gem/credentials", ".m2/settings.xml", ".gradle/gradle.properties"),
    *(".composer/auth.json", "composer/auth.json", "containers/auth.json", ".codex/auth.json"),
    *(".pgpass", "pgpass.conf", ".my.cnf", ".mylogin.cnf"),
    # Clouds and deployment.
    *(".aws/credentials", ".s3cfg", ".boto", "rclone.conf", "gcloud/*.db", ".azure/*token*"),
    *("service[-_]account*.json", "serviceaccount*.json", "client_secret*.json"),
    *(".docker/config.json", ".dockercfg", ".kube/config", "kubeconfig", "*.kubeconfig", ".vault-token"),
    *("*.tfstate", "*.tfvars", "*.tfvars.json", ".terraformrc", "credentials.tfrc.json"),
    # Names that many tools use.
    *("credentials.json", "*[._-]credentials.json", "credentials.toml", "credentials.yaml", "credentials.yml"),
    *(".credentials", ".secrets", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "huggingface/token"),
)
# What is named like one of those, and is meant to be shared.
_SHARED_FILES = (
    *("*[._-]example", "*[._-]sample", "*[._-]template", "*.tmpl", "*.tpl", "*.dist", "*.schema"),
    *("example.env", "*.example.env", "sample.env", "*.sample.env", "template.env", "*.template.env"),
    *("*.pub", ".ssh/known_hosts", "cacert.pem", "roots.pem", "*.md"),
)

_BACKUP_ENDINGS = ("~", ".bak", ".backup", ".old", ".orig", ".save")
_MOST_REMEMBERED = 50_000

_LINK_IN_CHAIN = re.compile(r"::(?=[\w+.-]+://|/)")
_USER = re.compile(r"(?s)(?<=://)(?:[^/]*:.*@|[^/]*@)")  # A password may hold a "/" or an "@".


def holds_secrets(path: str | os.PathLike[str]) -> bool:
    """Whether such a file usually holds secrets: a `.env`, a private key, a tool's credentials, or their backups.

    It goes by the path alone, in any letter case. For a link, ask about the real path too.
    """
    above, _, name = os.path.normpath(path).casefold().rpartition(os.sep)
    _, _, folder = above.rpartition(os.sep)
    if name.endswith(_BACKUP_ENDINGS):
        name = name.rstrip("~") if name.endswith("~") else name.rpartition(".")[0]
    return _SECRET.has(folder, name) and not _SHARED.has(folder, name)


def secrets_among(folder: str, paths: Iterable[str]) -> list[str]:
    """Those of many paths from one folder that `holds_secrets`. It is quicker, as names come again and again."""
    likely = []
    for path in paths:
        above, _, name = path.rpartition("/")
        if _is_a_secrets_name(name) or _is_a_secrets_folder(above or folder):
            likely.append(path)
    return [path for path in likely if holds_secrets(os.path.join(folder, path))]


_is_a_secrets_name = lru_cache(maxsize=_MOST_REMEMBERED)(holds_secrets)


@lru_cache(maxsize=_MOST_REMEMBERED)
def _is_a_secrets_folder(path: str) -> bool:
    return os.path.basename(path).casefold() in _SECRET.folders


def without_credentials(url: str) -> str:
    """A URL, chained or not, without its user, password or query."""
    links = []
    for link in _LINK_IN_CHAIN.split(url):
        address, _, _query = _USER.sub("", link).partition("?")
        links.append(address)
    return "::".join(links)


class _Files:
    """Patterns, sorted by the quickest way to try each: a search asks about every file that it meets."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._with_folder = [pattern for pattern in patterns if "/" in pattern]
        self.folders = {pattern.partition("/")[0] for pattern in self._with_folder}
        names = [pattern for pattern in patterns if "/" not in pattern]
        self._endings = tuple(pattern[1:] for pattern in names if re.fullmatch(r"\*[\w.]+", pattern))
        self._other_names = sorted(set(names) - {f"*{ending}" for ending in self._endings})

    def has(self, folder: str, name: str) -> bool:
        if name.endswith(self._endings) or self._name_pattern.match(name):
            return True
        return folder in self.folders and any(fnmatchcase(f"{folder}/{name}", glob) for glob in self._with_folder)

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self._other_names)))


_SECRET = _Files(_SECRET_FILES)
_SHARED = _Files(_SHARED_FILES)
