"""Skills, agents and tools within a budget: what a request lists of them, and the search that finds the rest."""
