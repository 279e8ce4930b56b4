#!/usr/bin/env bash
# The whole GPU job, offline and from the source tree, on the machine's own torch and transformers.
# Arguments go to `compilezoo gpu`.
set -euo pipefail
cd "$(dirname "$0")/.."

python="${PYTHON:-python3}"
bundle="${ZOO_BUNDLE:-.gpu-bundle}"
finds() { "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))' "$1"; }
if ! finds torch && [ -x .venv/bin/python ]; then
    python=.venv/bin/python
fi
version="$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')"

export PYTHONPATH="$PWD/harness${PYTHONPATH:+:$PYTHONPATH}"
if [ -d "$bundle/$version" ]; then
    site="$(mktemp -d)"
    trap 'rm -rf "$site"' EXIT
    for wheel in "$bundle/$version"/*.whl; do
        "$python" -m zipfile --extract "$wheel" "$site"
    done
    PYTHONPATH="$PYTHONPATH:$site"
fi
for module in cloudpickle hypothesis psutil pydantic typer; do
    if ! finds "$module"; then
        echo "$python lacks $module. Where there is a network, run \`make gpu-bundle GPU_PYTHON=$version\`, and bring $bundle along." >&2
        exit 2
    fi
done
"$python" -m compilezoo gpu "$@"
