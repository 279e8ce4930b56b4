# shellcheck shell=bash
# What the jobs share. Sourced by each.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# ZOO_BIN names the commands of an environment that is already there.
if [ -z "${ZOO_BIN:-}" ]; then
    make setup
    export ZOO_BIN="$PWD/.venv/bin"
fi
export ZOO_OUT="${ZOO_OUT:-reports/local}"
export PATH="$PATH:$PWD/.venv/tools/bin"
ZOO_CACHE="${ZOO_CACHE:-.compilezoo_cache}"
mkdir -p "$ZOO_OUT" "$ZOO_CACHE/compile"
ZOO_CACHE="$(cd "$ZOO_CACHE" && pwd -P)"
export ZOO_CACHE
# Inductor puts its precompiled headers under TMPDIR, whatever its own variable says.
# A path with spaces is kept out of its compiler commands.
if [[ "$ZOO_CACHE" != *[[:space:]]* ]]; then
    export TMPDIR="$ZOO_CACHE/compile"
fi

zoo() {
    "$ZOO_BIN/pytest" -c pyproject.toml -k test_generate_compile --zoo-cache="$ZOO_CACHE" "$@"
}

# report NAME RUN.json...: writes NAME.html and NAME.md.
report() {
    local name="$ZOO_OUT/$1"
    shift
    rm -f "$name.html" "$name.md"
    "$ZOO_BIN/compilezoo" report --html "$name.html" --markdown "$name.md" "$@"
}

# report_since OLD.json NAME RUN.json...: the same, with what has changed since OLD.json. An old record that is
# absent, damaged or of other cases does not cost the reports.
report_since() {
    local baseline="$1"
    shift
    { [ -e "$baseline" ] && report "$@" --baseline "$baseline"; } || report "$@"
}
