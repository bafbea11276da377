"""Write a sourced report, stage by stage. Run it again with the same folder to carry on after a kill."""

import argparse
import json
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import checks
import report
from script import scripted

import durable
from harness import Harness, Instructions, Middleware
from harness.tools import workspace
from harness.tools.fetch import fetch_tool
from harness.workflow import Workflow
from resolvers import code

HERE = Path(__file__).resolve().parent
SCHEMAS = f"""A chapter's file fits this schema: {json.dumps(report.Chapter.model_json_schema())}
summary.yaml fits this one: {json.dumps(report.Summary.model_json_schema())}"""


class Narrator(Middleware):
    """Prints the work as it is committed."""

    def observe(self, session_id, entry):
        match entry:
            case durable.RunStarted():
                print(f"\n== {entry.settings['workflow']['stage']}", flush=True)
            case durable.Reply():
                for asked in entry.calls:
                    subject = asked.arguments.get("url") or asked.arguments.get("path") or ""
                    escaped = ascii(subject).strip("'")  # The model wrote it, so it may hold terminal escapes.
                    print(f"[{asked.name}] {escaped[:100]}")
            case durable.Message() if entry.text.startswith("Your work is not accepted"):
                print(entry.text)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def site(port_file: Path):
    """Serves the sources on loopback. Claims cite them by URL, so a folder keeps its port."""
    port = 0  # Any free one.
    if port_file.exists():
        port = int(port_file.read_text() or 0)
    with ThreadingHTTPServer(("127.0.0.1", port), partial(Quiet, directory=HERE / "site")) as server:
        port_file.write_text(str(server.server_port))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def research(folder: Path, host: str) -> None:
    try:
        model = durable.models.from_env()
    except durable.UsageError:
        print("The model is scripted; all the rest is real. Set ANTHROPIC_API_KEY or OPENAI_API_KEY for a real one.")
        model = scripted(f"http://{host}")
    flow = Workflow(HERE / "workflow.yaml", gates={"chapter": checks.chapter, "whole_report": checks.whole_report})
    files = [tool for tool in workspace() if tool.name in ("read", "write", "edit")]
    h = Harness.new(
        model=model,
        instructions=[code.instructions(Instructions(content=SCHEMAS))],
        tools=[*files, fetch_tool(approval=False, allow=[host])],
        middleware=[flow, Narrator()],
        store=f"sqlite:///{folder}/sessions.db",
    )
    task = f"Report on Marrowby's electric ferry trial. The sources are at http://{host}/index.html"
    result = flow.run(h.agent("report", folder / "report"), task).wait()
    h.close().wait()
    if result.status != "completed":
        sys.exit(f"Stage {result.stage} ended as {result.status}: {result.reason}\nTo retry, run again with {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where the report and its session go (default: a new temporary one)")
    parser.add_argument("--render", action="store_true", help="only render the YAML that is there")
    options = parser.parse_args()
    folder = Path(options.folder or tempfile.mkdtemp(prefix="research-")).resolve()
    if options.render and not (folder / "report/summary.yaml").exists():
        parser.error(f"--render needs the folder of a finished run, and {folder} has no report/summary.yaml")
    if not options.render:
        print(f"The town and its sources are invented. Working in {folder}")
        (folder / "report").mkdir(parents=True, exist_ok=True)
        with site(folder / "port") as host:
            research(folder, host)
    (folder / "report.html").write_text(report.render(folder / "report"), "utf-8")
    print(f"\nRendered {folder / 'report.html'}")
