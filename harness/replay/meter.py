"""What a replay spends, and whether it may spend more."""

from durable import Budget, Entry, Request, Spending, Spent, Usage, UsageError, estimate_tokens


class Meter:
    """One for all the runs of a replay, with their sub-agents."""

    def __init__(self, max_cost: float | None) -> None:
        try:
            self._max_cost = Budget(cost=max_cost).cost
        except UsageError:
            raise UsageError(f"max_cost= takes a number of US dollars, not {max_cost!r:.60}") from None
        self.spent = Spending()
        self.has_refused = False
        self._under_way: dict[int, float] = {}

    def charge(self, entry: Entry) -> None:
        self.spent.add(entry)

    def admit(self, request: Request) -> bool:
        """Whether the request's input fits in what is left. If so, that much is held until it is `settled`."""
        if self._max_cost is None:
            return True
        size = estimate_tokens(request.system, *map(str, request.tools), *request.messages)
        price = Spending([Spent(request.model.name, Usage(size))]).cost
        spent = self.spent.cost
        if price is None or spent is None:
            raise UsageError(f"the price of {request.model.name} is unknown, so a cost limit cannot hold: leave it out")
        if spent + sum(self._under_way.values()) + price > self._max_cost:
            self.has_refused = True
            return False
        self._under_way[id(request)] = price
        return True

    def settled(self, request: Request) -> None:
        self._under_way.pop(id(request), None)
