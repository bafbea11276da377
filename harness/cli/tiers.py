"""Which models the command gives to definitions that ask for `haiku`, `sonnet` or `opus`."""

import os

_TIERS = {"haiku": "claude-haiku-5-5", "sonnet": "claude-sonnet-5-6", "opus": "claude-opus-5-6"}
_ABOVE_THEM_ALL = ("fable", "mythos")


def models_for(main: str | None) -> dict[str, str]:
    """The tiers up to that of the session's own model, so that no file can pick a dearer one. Other vendors have none.

    ANTHROPIC_DEFAULT_HAIKU_MODEL and the like name another id, as a gateway may need.
    """
    main = main or f"anthropic/{_TIERS['opus']}"
    if not main.startswith("anthropic/") or not any(tier in main for tier in (*_TIERS, *_ABOVE_THEM_ALL)):
        return {}
    table: dict[str, str] = {}
    for tier, usual in _TIERS.items():
        if tier in main:
            return {**table, tier: main}
        table[tier] = "anthropic/" + (os.environ.get(f"ANTHROPIC_DEFAULT_{tier.upper()}_MODEL", "").strip() or usual)
    return table
