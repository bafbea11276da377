"""Stands in for a model, mistakes included. It finds its place from the request, so it works after a restart too."""

import re

import yaml

from harness.testing import ScriptedModel, call


def scripted(site: str) -> ScriptedModel:
    def claim(id, text, page, quote, figure=None):
        return {"id": id, "text": text, "source": f"{site}/{page}.html", "quote": quote, "figure": figure}

    def write(name, **content):
        return call("write", path=f"{name}.yaml", content=yaml.safe_dump(content, sort_keys=False))

    def fetch(page):
        return call("fetch", url=f"{site}/{page}.html")

    def passengers(id, text, page, quote, count):
        return claim(id, text.format(count), page, quote, {"name": "passengers", "value": count})

    def service(riders, quote="It completed 97 percent of its scheduled crossings."):
        claims = [
            claim("reliable", "Few crossings were cancelled.", "log", quote),
            claim("liked", "Most passengers preferred it.", "survey", "81 percent preferred the electric ferry"),
            passengers("riders", "It carried {:,} passengers.", **riders),
        ]
        return write("service", title="The service", claims=claims)

    counted = {"page": "log", "quote": "it carried 212,000 passengers", "count": 212_000}
    audited = {"page": "audit", "quote": "the ferry carried 198,000 passengers", "count": 198_000}
    costs = [
        claim("running", "It ran for less than the diesel boat.", "audit", "640,000 crowns to run, against 910,000"),
        claim("berth", "The berth was a large outlay.", "audit", "The charging berth cost 1,900,000 crowns"),
        passengers("served", "That money served {:,} passengers.", **audited),
    ]
    findings = [
        {"text": "The ferry was reliable and well liked.", "claims": ["reliable", "liked"]},
        {"text": "Lower running costs would repay the berth in about seven years.", "claims": ["running", "berth"]},
    ]
    stages = {
        "service": [
            [fetch("index"), fetch("log")],
            service(counted, quote="It almost never missed a crossing."),
            "The chapter is written.",
            [fetch("survey"), service(counted)],
            "I fetched the survey and corrected the quote.",
        ],
        "costs": [
            fetch("audit"),
            [write("costs", title="The costs", claims=costs), call("check")],
            call("acknowledge", code="few-sources", subject="costs", reason="Only the audit gives any costs."),
            "The chapter is written.",
        ],
        "review": [
            write("summary", title="Marrowby's electric ferry", chapters=["service", "costs"], findings=findings),
            "The summary is written.",
            service(audited),
            "Both chapters now use the audited count.",
        ],
    }

    def turn(request):
        replies = 0
        for message in reversed(request.messages):
            if message.role == "assistant":
                replies += 1
            elif message.role == "user":
                start = re.fullmatch(r".* the stage (?P<stage>\w+)\.", message.text)
                if start:
                    return stages[start["stage"]][replies]
        raise AssertionError("no stage has started")

    return ScriptedModel(turn)
