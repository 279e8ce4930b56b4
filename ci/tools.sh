#!/usr/bin/env bash
# Installs the programs that are missing: ci/tools.sh [compiler] [browser] [actionlint] [python]
# Debian's as root, and otherwise conda-forge's, into .venv/tools.
set -euo pipefail
tools="$(cd "$(dirname "$0")/.." && pwd)/.venv/tools"
export PATH="$PATH:$tools/bin"

has() { command -v "$1" >/dev/null; }

from_debian() {
    [ "$(id -u)" = 0 ] && has apt-get && apt-get update -qq && apt-get install -qq --yes --no-install-recommends "$@"
}

from_conda_forge() {
    local manager verb=create
    manager=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    [ ! -d "$tools/conda-meta" ] || verb=install
    "$manager" "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "$@"
}

give_up() {
    echo "$1 is missing. Install it, or put micromamba on PATH so that it can come from conda-forge." >&2
    exit 1
}

for tool in "$@"; do
    case "$tool" in
    compiler) # a CXX of the user's is theirs to provide
        [ -n "${CXX:-}" ] || has g++ || from_debian g++ || from_conda_forge gxx || give_up "A C++ compiler"
        ;;
    browser)
        { has chromedriver && { has chromium || has google-chrome; }; } || { has geckodriver && has firefox; } ||
            from_debian chromium chromium-driver || from_conda_forge firefox geckodriver ||
            give_up "Chromium with chromedriver, or Firefox with geckodriver,"
        ;;
    actionlint) has actionlint || from_conda_forge actionlint || give_up actionlint ;;
    python) from_conda_forge "python=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')" ;;
    *) echo "unknown tool $tool" >&2 && exit 2 ;;
    esac
done
