"""A tool that waits for a webhook, and the service that it calls."""

from durable import File, ToolContext, tool


class Jobs:
    """`export` starts a job and waits. The signal's data says how it ends."""

    def __init__(self, timeout=None):
        self.addresses, self.mailed = [], []

        @tool(resumable=True)
        async def export(ctx: ToolContext, table: str = "orders"):
            """Export a table."""
            await ctx.step("start", self.start, ctx.address("done"))
            ctx.progress("Started.")
            report = await ctx.wait("done", timeout=timeout)
            if "error" in report:
                raise RuntimeError(report["error"])
            await ctx.step("mail", self.mailed.append, table)
            ctx.progress("Mailed.")
            if "file" in report:
                return [report["url"], File(b"a,b", "text/csv", report["file"])]
            return report["url"]

        self.tools = [export]

    def start(self, address):
        self.addresses.append(address)
        return {"token": "job-token", "callback": address}

    @property
    def address(self):
        return self.addresses[-1]
