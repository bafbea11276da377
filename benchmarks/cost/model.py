"""A scripted model behind a loopback Messages server. It takes each step by whatever means a framework offers."""

import json
import re
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cache import Bill, Cache

Move = str | tuple[str, dict]
_SAVED_AT = r"at this path: ([\w/.-]+)"


@dataclass(frozen=True)
class Use:
    """Call a tool, having seen its `schema`. The model then `needs` these words from its result, if any."""

    tool: str
    description: str
    schema: dict
    arguments: dict
    needs: str = ""


@dataclass(frozen=True)
class Load:
    """Load a skill, after a search for its `subject` if the request does not hold its `description`."""

    skill: str
    description: str
    subject: str
    needs: str


@dataclass(frozen=True)
class Notice:
    """A skill was added or edited. If it `is_loaded`, the model needs its new text as well as its description."""

    skill: Load
    is_loaded: bool


Step = Use | Load | Notice


class Model:
    def __init__(self) -> None:
        self.bills: list[Bill] = []
        self.missed = 0
        self._cache = Cache()
        self._request: dict = {}
        self._moves: Generator[Move] | None = None
        self._found: set[str] = set()
        self.url = _serve(self)

    def plan(self, steps: Sequence[Step]) -> None:
        """What to do in the next run."""
        self._moves = self._play(steps)

    @property
    def is_done(self) -> bool:
        return next(self._moves, None) is None

    def answer(self, request: dict) -> tuple[Move, Bill]:
        self._request = request
        self.bills.append(self._cache.bill(request))
        is_for_a_summary = not request.get("tools") or request.get("tool_choice", {}).get("type") == "none"
        return "Summary. " * 400 if is_for_a_summary else next(self._moves), self.bills[-1]

    def _play(self, steps: Sequence[Step]) -> Generator[Move]:
        for step in steps:
            match step:
                case Use():
                    yield from self._use(step)
                case Load():
                    yield from self._load(step)
                case Notice():
                    yield from self._notice(step)
        yield "Done."

    def _use(self, step: Use) -> Generator[Move]:
        tool = self._tools.get(step.tool)
        if (tool is None or tool.get("defer_loading")) and step.tool not in self._found:
            self._found.add(step.tool)
            yield from self._find_tool(step)
        if step.tool in self._tools:
            yield step.tool, step.arguments
        else:
            dispatcher = "tool_call" if "tool_call" in self._tools else "call_tool"
            yield dispatcher, {"name": step.tool, "arguments": step.arguments}
        yield from self._get(step.needs)

    def _find_tool(self, step: Use) -> Generator[Move]:
        """Search by the words of its name and, if that does not show its arguments, by its description."""
        # Up to any character that JSON would escape.
        descriptions = [
            re.split(r"[^\w ]", about.get("description", ""))[0] for about in step.schema["properties"].values()
        ]
        for query in (step.tool.replace("_", " "), step.description):
            if "search_tools" in self._tools:
                yield "search_tools", {"queries": [query]}
            else:
                yield "tool_search", {"query": query}
            if note := re.search(_SAVED_AT, self._latest):  # The answer was itself cut short.
                yield "read_file", {"file_path": note[1], "limit": 1000}
            if step.tool in self._latest and all(map(self._sees, descriptions)):
                return
        self.missed += 1

    def _load(self, step: Load) -> Generator[Move]:
        if not self._sees(step.description) and "skill_search" in self._tools:
            yield "skill_search", {"query": step.subject}
        self.missed += not self._sees(step.description)
        if "skill" in self._tools:
            yield "skill", {"name": step.skill}
        elif "load_capability" in self._tools:
            yield "load_capability", {"id": step.skill}
        else:
            yield "read_file", {"file_path": f"/skills/{step.skill}/SKILL.md", "limit": 1000}
        yield from self._get(step.needs)

    def _notice(self, step: Notice) -> Generator[Move]:
        if not self._sees(step.skill.description):  # Nothing tells the model that there is anything to load.
            self.missed += 1
        elif step.is_loaded and not self._sees(step.skill.needs):
            yield from self._load(step.skill)

    def _get(self, words: str) -> Generator[Move]:
        if not self._sees(words):
            yield from self._read_back(words)
        self.missed += not self._sees(words)

    def _read_back(self, words: str) -> Generator[Move]:
        """One search of the result that has just been cut short."""
        latest = self._latest
        if note := re.search(r"read_result\(result=(\d+)", latest):
            yield "read_result", {"result": int(note[1]), "find": words[:-3]}
        elif note := re.search(r"stored to handle '([^']+)'", latest):
            yield "grep_tool_result", {"handle": note[1], "pattern": words[:-3]}
        elif note := re.search(_SAVED_AT, latest):
            yield "grep", {"pattern": words[:-3], "path": note[1], "output_mode": "content"}

    @property
    def _latest(self) -> str:
        return json.dumps(self._request["messages"][-1])

    @property
    def _tools(self) -> dict[str, dict]:
        return {tool["name"]: tool for tool in self._request["tools"]}

    def _sees(self, words: str) -> bool:
        return words in json.dumps(self._request)


def _serve(model: Model) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if "count_tokens" in self.path:
                kind, text = "application/json", json.dumps({"input_tokens": len(json.dumps(request)) // 4})
            else:
                kind, text = _response(request, *model.answer(request), number=len(model.bills))
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def _response(request: dict, move: Move, bill: Bill, number: int) -> tuple[str, str]:
    if isinstance(move, str):
        stop, block = "end_turn", {"type": "text", "text": move}
        opening, delta = block | {"text": ""}, {"type": "text_delta", "text": move}
    else:
        stop, block = "tool_use", {"type": "tool_use", "id": f"toolu_{number:04}", "name": move[0], "input": move[1]}
        opening, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(move[1])}
    usage = {
        "input_tokens": bill.uncached,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.written,
        "output_tokens": 40,
    }
    ending = {"stop_reason": stop, "stop_sequence": None}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        return "application/json", json.dumps(message | ending | {"content": [block]})
    events = [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "stop_sequence": None}},
        {"type": "content_block_start", "index": 0, "content_block": opening},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return "text/event-stream", "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
