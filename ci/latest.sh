#!/usr/bin/env bash
# The nightly CPU job: the commit tier on the newest torch and transformers. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

test -x .venv-latest/bin/python || "${PYTHON:-python3}" -m venv .venv-latest
.venv-latest/bin/python -m pip install --quiet --upgrade torch transformers --editable .

export ZOO_BIN="$PWD/.venv-latest/bin" ZOO_OUT="${ZOO_OUT:-reports/local}/latest"
export ZOO_CACHE="${ZOO_CACHE:-.compilezoo_cache}/latest"
exec ci/commit.sh "$@"
