"""Invented annual filings of four invented companies."""

import csv
from datetime import date
from pathlib import Path

from harness import ToolError, tool
from harness.policies.bounds import filter_rows

with Path(__file__).with_name("filings.csv").open() as file:
    ROWS = [
        {key: int(value) if value.isdigit() else value for key, value in row.items()} for row in csv.DictReader(file)
    ]
COMPANIES = list(dict.fromkeys(row["company"] for row in ROWS))


@tool(read_only=True, idempotent=True, parallel=True)
@filter_rows("filed", at_most="as_of")
def filings(company: str, fiscal_year: int) -> list[dict]:
    """A company's filings for one fiscal year, as filed."""
    return _rows(company, fiscal_year)


def figures(company: str, fiscal_year: int, as_of: date) -> dict:
    """One year as it was known on a date: restated if it had been by then, and in millions."""
    if not (known := [row for row in _rows(company, fiscal_year) if row["filed"] <= as_of.isoformat()]):
        raise ToolError(f"Nothing is on file for {company} in {fiscal_year}.")
    row = max(known, key=lambda row: row["filed"])
    scale = 1000 if row["unit"] == "thousands" else 1
    money = ("revenue", "cost_of_revenue", "operating_cash_flow", "capex", "debt", "cash")
    return row | {name: row[name] / scale for name in money}


def _rows(company: str, fiscal_year: int) -> list[dict]:
    if not (name := next((name for name in COMPANIES if name.lower() in company.lower()), None)):
        raise ToolError(f"There is no company {company!r}. The companies are {', '.join(COMPANIES)}.")
    return [row for row in ROWS if (row["company"], row["fiscal_year"]) == (name, fiscal_year)]
