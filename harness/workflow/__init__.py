"""Workflows: stages from one YAML file, each a run of the same session with its own brief, gates and limits."""

from harness.workflow.document import WorkflowError
from harness.workflow.flow import Workflow, WorkflowResult
from harness.workflow.stages import Stage

__all__ = ["Stage", "Workflow", "WorkflowError", "WorkflowResult"]
