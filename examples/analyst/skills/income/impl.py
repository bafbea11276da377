from datetime import date

from harness import ToolContext, tool
from harness.policies.bounds import inject


@tool(read_only=True, idempotent=True)
@inject("as_of")
def revenue_growth(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Revenue growth over the year before."""
    now, before = (ctx.deps.figures(company, year, as_of)["revenue"] for year in (fiscal_year, fiscal_year - 1))
    value = 100 * (now / before - 1)
    return f"{company}'s revenue growth in fiscal {fiscal_year} was {value:.1f}%."


@tool(read_only=True, idempotent=True)
@inject("as_of")
def gross_margin(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Gross margin."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    value = 100 * (1 - year["cost_of_revenue"] / year["revenue"])
    return f"{company}'s gross margin in fiscal {fiscal_year} was {value:.1f}%."
