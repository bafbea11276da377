"""Running the test cases in skills' `evals` folders, and reporting what came of them."""

from harness.evals.evaluation import Progress, evaluate
from harness.evals.reports import summary, write_reports
from harness.evals.results import Arm, Evaluation, Grade, Outcome, Rate, Trial
from harness.evals.saving import SavedCase, save_case

__all__ = [
    "Arm",
    "Evaluation",
    "Grade",
    "Outcome",
    "Progress",
    "Rate",
    "SavedCase",
    "Trial",
    "evaluate",
    "save_case",
    "summary",
    "write_reports",
]
