"""How often a model loads the right skill when it is asked in plain words, with and without `choose_skills`.

    python benchmarks/triggers.py --model openai-chat/smollm3 --split held-out

The six skills and their model-labelled cases are in `triggers/`. A case that should not trigger fits no skill at all.
Each case gets one step.
"""

import argparse
import json
import sys
from pathlib import Path

import durable
from harness import Harness
from harness.evals import Rate, evaluate
from resolvers import fs

LIBRARY = Path(__file__).resolve().parent / "triggers"
ARMS = {"default": {}, "choose_skills": {"choose_skills": True}}


def show(progress):
    trial = progress.trial
    wanted = progress.skill if progress.case.should_trigger else None
    print(json.dumps([wanted, trial.loaded, progress.case.prompt, trial.answer, trial.error]), file=sys.stderr)


def row(arm, evaluation):
    wanted = [outcome for outcome in evaluation.outcomes if outcome.case.should_trigger]
    unwanted = [outcome for outcome in evaluation.outcomes if not outcome.case.should_trigger]
    wrong = sum(bool(outcome.instead) for outcome in wanted)
    false = Rate(sum(bool(outcome.trials[0].loaded) for outcome in unwanted), len(unwanted))
    return f"| {arm} | {Rate.of(wanted)} | {wrong} | {false} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="default: HARNESS_MODEL, or the provider whose key is set")
    parser.add_argument("--settings", type=json.loads, default={}, help="for the model object, as JSON")
    parser.add_argument("--split", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    args = parser.parse_args()
    named = durable.models.resolve(args.model or durable.models.from_env())
    model = type(named)(named.id, **args.settings)
    print("| Arm | Right skill | Another skill | A skill where none fits |\n|---|--:|--:|--:|")
    for arm in args.arms:
        with Harness.new(model=model, skills=[fs.skills(LIBRARY)], store="memory://", **ARMS[arm]) as h:
            evaluation = evaluate(h, cases=[args.split], trigger_steps=1, jobs=1, on_progress=show).wait()
        print(row(arm, evaluation), flush=True)


if __name__ == "__main__":
    main()
