#!/bin/sh
# The CI job: ci.sh BASE_REF. It runs every check, and fails if any of them does.
cd "$(dirname "$0")" || exit 2
base=${1:?name the branch or commit that the change is against}
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
export HARNESS_APP=shop:build HARNESS_STORE="sqlite:///$scratch/sessions.db"
status=0

run() {
    echo "\$ harness $*"
    harness "$@" || status=1
    echo
}

run check --fail-on-warnings
run diff "$base"
run eval --against "$base"
run import sessions.jsonl
run replay
exit $status
