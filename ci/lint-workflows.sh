#!/usr/bin/env bash
# Checks the GitHub workflows with actionlint. Outside CI, a machine that cannot get it is only warned.
set -euo pipefail
cd "$(dirname "$0")/.."

if ci/tools.sh actionlint; then
    PATH="$PATH:$PWD/.venv/tools/bin" actionlint .github/workflows/*.yml
else
    echo "The workflows were NOT checked." >&2
    [ -z "${CI:-}" ]
fi
