"""The resolvers that `fs` and `git` give."""
