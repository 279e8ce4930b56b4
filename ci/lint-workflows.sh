#!/usr/bin/env bash
# Checks the GitHub workflows with actionlint, from PATH or else installed from conda-forge into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

tools="$PWD/.venv/tools"
export PATH="$PATH:$tools/bin"
if ! command -v actionlint >/dev/null && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge actionlint
fi
if command -v actionlint >/dev/null; then
    actionlint .github/workflows/*.yml
elif [ -n "${CI:-}" ]; then
    echo "actionlint is missing. Put it or micromamba on PATH." >&2
    exit 1
else
    echo "The workflows were NOT checked: neither actionlint nor micromamba is on PATH." >&2
fi
