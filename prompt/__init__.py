"""Functions from an `Env` to a system prompt and seed entries."""

from prompt.builder import Builder, default_builder, quoted, template
from prompt.env import Env, Overflow
from prompt.seed import Seeder, default_seed, no_seed, surroundings

__all__ = [
    "Builder",
    "Env",
    "Overflow",
    "Seeder",
    "default_builder",
    "default_seed",
    "no_seed",
    "quoted",
    "surroundings",
    "template",
]
