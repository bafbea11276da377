"""What gates keep in the log.

Version 0.1 stored these as "gates" and "acknowledged". A host may use those kinds too, so their shape is checked.
"""

from typing import TypeGuard

from durable import Custom, Entry, Log

REPORT = "harness.gates"
ACKNOWLEDGED = "harness.acknowledged"
_REPORT_FIELDS = {"failures", "hidden", "hints", "acknowledged"}


def is_report(entry: Entry) -> TypeGuard[Custom]:
    if not isinstance(entry, Custom) or entry.kind not in (REPORT, "gates"):
        return False
    return isinstance(entry.data, dict) and entry.data.keys() == _REPORT_FIELDS


def acknowledged(log: Log) -> dict[str, str]:
    """The agent's reason for each warning that it has accepted, by the warning's id."""
    reasons = log.state(ACKNOWLEDGED) or log.state("acknowledged")
    if not isinstance(reasons, dict):
        return {}
    return {id: reason for id, reason in reasons.items() if ":" in id and isinstance(reason, str)}
