from datetime import date

from harness import ToolContext, tool
from harness.policies.bounds import inject


@tool(read_only=True, idempotent=True)
@inject("as_of")
def free_cash_flow(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Free cash flow."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    value = year["operating_cash_flow"] - year["capex"]
    return f"{company}'s free cash flow in fiscal {fiscal_year} was {value:.1f} million."


@tool(read_only=True, idempotent=True)
@inject("as_of")
def net_debt(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Net debt."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    value = year["debt"] - year["cash"]
    return f"{company}'s net debt in fiscal {fiscal_year} was {value:.1f} million."
