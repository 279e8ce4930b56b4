#!/usr/bin/env bash
# The nightly job on one machine: each shard in turn, then the reports. Arguments go to pytest.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

count="${ZOO_SHARDS:-1}"
[[ "$count" =~ ^[1-9][0-9]*$ ]] || { echo "ZOO_SHARDS must be 1 or more, not $count" >&2; exit 2; }
# Read once, or a run that crosses midnight would change its seed between shards.
export ZOO_NEW_SEED="${ZOO_NEW_SEED:-$(date -u +%Y%m%d)}"

if [ -z "${ZOO_PREVIOUS:-}" ]; then
    export ZOO_PREVIOUS="$ZOO_OUT/previous.json"
    if grep --quiet --no-messages '^{"format":1,"complete":true' "$ZOO_OUT/nightly.json"; then
        mv "$ZOO_OUT/nightly.json" "$ZOO_PREVIOUS"
    fi
fi
resumes="" copy="" last=""
for argument in "$@"; do
    [ "$argument" != --zoo-resume ] || resumes=yes
    [[ "$last" != --zoo-report && "$argument" != --zoo-report=* ]] || copy="${argument#--zoo-report=}"
    last="$argument"
done
[ -n "$resumes" ] || rm -rf "$ZOO_OUT/shards"

status=0
for ((index = 1; index <= count; index++)); do
    ci/nightly-shard.sh "$index/$count" "$@" || status=$?
    # Anything but a failed test, such as a missing GPU or Ctrl-C, ends the night.
    [ "$status" -le 1 ] || exit "$status"
done
ci/nightly-report.sh
[ -z "$copy" ] || { mkdir -p "$(dirname "$copy")" && cp "$ZOO_OUT/nightly.json" "$copy"; }
exit "$status"
