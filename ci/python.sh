#!/usr/bin/env bash
# Prints the Python to build .venv on. Tracing takes 1.6 times as long on one that was built without profile-guided
# optimisation, as pyenv's are by default, so conda-forge's build of the same release stands in for such a one.
set -euo pipefail
ci="$(cd "$(dirname "$0")" && pwd)"

is_optimised='import sys, sysconfig; sys.exit("--enable-optimizations" not in sysconfig.get_config_var("CONFIG_ARGS"))'
if ! python3 -c "$is_optimised" && "$ci/tools.sh" python >&2; then
    echo "$ci/../.venv/tools/bin/python3"
else
    echo python3
fi
