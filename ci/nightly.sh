#!/usr/bin/env bash
# The nightly GPU job: every architecture with Inductor and CUDA graphs. Arguments go to pytest.
# It fails without a GPU, and when no case reached a verdict; with --zoo-device cuda every case is a CUDA case.
set -euo pipefail
cd "$(dirname "$0")/.."

make setup
# Each worker holds a CUDA context on the same GPU, so their number does not follow the cores.
exec .venv/bin/pytest -k test_generate_compile -n "${ZOO_WORKERS:-4}" --zoo-tier nightly \
    --zoo-report reports/local/nightly.json "$@" --zoo-device cuda
