from datetime import date

from harness import ToolContext, ToolError, tool
from harness.policies.bounds import inject


@tool(read_only=True, idempotent=True)
@inject("as_of")
def revenue_per_customer(ctx: ToolContext, company: str, fiscal_year: int, as_of: date) -> str:
    """Revenue per customer."""
    year = ctx.deps.figures(company, fiscal_year, as_of)
    if not year["customers"]:
        raise ToolError(f"{company} does not report its customers.")
    value = 1000 * year["revenue"] / year["customers"]
    return f"{company}'s revenue per customer in fiscal {fiscal_year} was {value:.1f} thousand."
