"""Where secrets are usually kept: in certain files, and in parts of a URL."""

import os
import re
from fnmatch import translate
from functools import cache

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
    *("*.tfstate", "*.tfstate.backup", "*.tfvars", "*.tfvars.json", ".terraformrc", "credentials.tfrc.json"),
    # Names that many tools use.
    *("credentials.json", "*[._-]credentials.json", "credentials.toml", "credentials.yaml", "credentials.yml"),
    *(".credentials", ".secrets", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "huggingface/token"),
)
# What is named like one of those, and is meant to be shared.
_SHARED_FILES = (
    *("*[._-]example", "*[._-]sample", "*[._-]template", "*.tmpl", "*.tpl", "*.dist", "*.schema"),
    *("example.env", "*.example.env", "sample.env", "*.sample.env", "template.env", "*.template.env"),
    *("*.pub", ".ssh/known_hosts", "*.md"),
)

_LINK_IN_CHAIN = re.compile(r"::(?=[\w+.-]+://|/)")
_USER = re.compile(r"(?s)(?<=://)(?:[^/]*:.*@|[^/]*@)")  # A password may hold a "/" or an "@".


def holds_secrets(path: str | os.PathLike[str]) -> bool:
    """Whether such a file usually holds secrets: a `.env`, a private key, a tool's credentials.

    It goes by the path alone, in any letter case. For a link, ask about the real path too.
    """
    folder, name = os.path.split(os.path.normpath(path).casefold())
    with_folder = f"{os.path.basename(folder)}/{name}"
    if _matches(_SHARED_FILES, name, with_folder):
        return False
    return _matches(_SECRET_FILES, name, with_folder)


def without_credentials(url: str) -> str:
    """A URL, chained or not, without its user, password or query."""
    links = []
    for link in _LINK_IN_CHAIN.split(url):
        address, _, _query = _USER.sub("", link).partition("?")
        links.append(address)
    return "::".join(links)


def _matches(patterns: tuple[str, ...], name: str, with_folder: str) -> bool:
    names, paths = _compiled(patterns)
    return bool(names.match(name) or paths.match(with_folder))


@cache
def _compiled(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One expression for the patterns of a name, and one for those that include a folder."""
    names = "|".join(translate(pattern) for pattern in patterns if "/" not in pattern)
    paths = "|".join(translate(pattern) for pattern in patterns if "/" in pattern)
    return re.compile(names), re.compile(paths)
