"""The commands that serve a harness, or move its sessions."""

import click

COMMANDS: list[click.Command] = []
