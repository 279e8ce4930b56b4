#!/usr/bin/env bash
# The job for every commit: the commit tier on the CPU. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

make setup
exec .venv/bin/pytest -k test_generate_compile -n logical --zoo-tier commit --zoo-device cpu \
    --zoo-report reports/local/commit.json "$@"
