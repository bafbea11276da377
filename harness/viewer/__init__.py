"""A page that shows a session: served by `harness.server`, or exported as one file."""

from harness.policies.concealing import concealed
from harness.viewer.asking import askers
from harness.viewer.audience import questions, waits
from harness.viewer.page import export, render
from harness.viewer.record import queued, read

__all__ = ["askers", "concealed", "export", "questions", "queued", "read", "render", "waits"]
