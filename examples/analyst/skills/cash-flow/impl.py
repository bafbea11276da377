from datetime import date

from harness import ToolContext, tool
from harness.policies.bounds import inject


@tool(read_only=True, idempotent=True)
@inject("as_of")
def free_cash_flow(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Free cash flow."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    return f"{year['operating_cash_flow'] - year['capex']:.1f} million"


@tool(read_only=True, idempotent=True)
@inject("as_of")
def net_debt(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Net debt."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    return f"{year['debt'] - year['cash']:.1f} million"
