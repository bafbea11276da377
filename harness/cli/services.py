"""The commands that serve a harness, or move its sessions."""

import os
import sys

import click

from harness.cli.flags import BUILDING, CHECKPOINTS, STORE, UNATTENDED, Flags, with_flags
from harness.cli.output import log_to_stderr, note, say

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)


@click.command()
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8321, show_default=True, help="0 is any free one.")
@click.option("--token", envvar="HARNESS_TOKEN", help="Default: HARNESS_TOKEN, else a new one.")
@click.option("--revoke", is_flag=True, help="Stop accepting the tokens that earlier starts generated.")
@with_flags(CHECKPOINTS, UNATTENDED, *BUILDING, *STORE)
def serve(flags: Flags, address: str, port: int, token: str | None, revoke: bool) -> None:
    """Serve sessions and their viewer over HTTP."""
    from harness import server
    from harness.cli import host

    h = host.for_service(flags)
    log_to_stderr()
    server.serve(
        h, workdir=flags.workdir, host=address, port=port, token=token, revoke=revoke, name=host.user(), on_ready=say
    )


@click.command()
@click.option("--address", envvar="TEMPORAL_ADDRESS", metavar="HOST:PORT", help="The Temporal server.")
@click.option("--namespace", envvar="TEMPORAL_NAMESPACE", default="default", help="Its namespace.")
@click.option("--task-queue", metavar="NAME", help="The queue to take work from.")
@click.option("--max-runs", type=click.IntRange(1), default=100, metavar="N", help="At most N runs at a time.")
@with_flags(*STORE)
def worker(flags: Flags, address: str | None, namespace: str, task_queue: str | None, max_runs: int) -> None:
    """Run the sessions that were submitted through Temporal."""
    if not flags.app:
        raise click.UsageError("a worker runs your own harness: pass --app module:attribute")
    from harness.cli import host
    from harness.temporal import ADDRESS, TASK_QUEUE, serve

    h = host.for_service(flags)
    address = address or ADDRESS
    task_queue = task_queue or TASK_QUEUE
    log_to_stderr()
    note(f"taking work from the queue {task_queue} at {address}")
    serve(h, address=address, task_queue=task_queue, namespace=namespace, max_runs=max_runs).wait()


@click.command()
@click.argument("source")
@click.argument("target")
@_ids
def copy(source: str, target: str, ids: tuple[str, ...]) -> None:
    """Copy sessions from one store's URL to another's. Default: all of them."""
    from durable.stores import transfer
    from harness.cli import host

    source_store = host.for_records(Flags(store=source)).store
    target_store = host.for_records(Flags(store=target)).store
    done = transfer.copy(source_store, target_store, ids or None).wait()
    note(f"sessions copied: {len(done)}")


@click.command()
@click.argument("file")
@_ids
@click.option("--force", "-f", is_flag=True, help="Replace FILE if it exists.")
@with_flags(*STORE)
def export(flags: Flags, file: str, ids: tuple[str, ...], force: bool) -> None:
    """Write sessions to FILE, or to stdout for -. Default: all of them."""
    from durable.stores import transfer
    from harness.cli import host

    if file != "-" and os.path.isfile(file) and not force:
        raise click.UsageError(f"{file} exists: name another file, or pass --force")
    target = sys.stdout.buffer if file == "-" else file
    done = transfer.export(host.for_records(flags).store, target, ids or None).wait()
    sys.stdout.flush()
    note(f"sessions exported: {len(done)}")


@click.command("import")
@click.argument("file")
@with_flags(*STORE)
def restore(flags: Flags, file: str) -> None:
    """Add the sessions of an export, read from FILE or from stdin for -."""
    from durable.stores import transfer
    from harness.cli import host

    source = sys.stdin.buffer if file == "-" else file
    done = transfer.restore(host.for_records(flags).store, source).wait()
    note(f"sessions imported: {len(done)}")


COMMANDS = [serve, worker, copy, export, restore]
