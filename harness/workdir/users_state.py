"""What the library keeps in the user's state folder. An agent that could change it could give itself more rights."""

from contextlib import suppress
from pathlib import Path


def users_state_folder() -> Path:
    """It may not exist yet."""
    from platformdirs import user_state_path

    return user_state_path("pigo-harness")


def users_trust_file() -> Path:
    """Where `harness trust` keeps what the user has accepted."""
    return users_state_folder() / "trust.json"


def users_allowed_folder() -> Path:
    """Where the command keeps what the user always allows."""
    return users_state_folder() / "allowed"


def users_history_file() -> Path:
    """Where `harness chat` keeps what the user has typed, in any project."""
    return users_state_folder() / "history"


def users_tokens_folder() -> Path:
    """Where `serve` notes the tokens that it accepts."""
    return users_state_folder() / "tokens"


def checkpoints_folder() -> Path:
    """Where the checkpoints of this machine's workdirs are kept."""
    return users_state_folder() / "checkpoints"


def users_records() -> list[Path]:
    """All of the above, which no agent's tools may touch. The state folder also holds tenants' workdirs."""
    return [users_trust_file(), users_history_file(), *_record_folders()]


def make_record_folders() -> None:
    """A sandbox hides only what exists, so a command in it could otherwise make one of these, and fill it."""
    with suppress(OSError):  # Then no command can make them either.
        for folder in (users_state_folder(), *_record_folders()):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _record_folders() -> list[Path]:
    return [users_allowed_folder(), users_tokens_folder(), checkpoints_folder()]
