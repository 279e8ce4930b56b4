#!/usr/bin/env bash
# Merges the nightly shards, writes the reports and compares with the previous night.
# Fails if a shard of the fixed seed is missing, unfinished or mismatched.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

status=0
rm -f "$ZOO_OUT"/{nightly.json,nightly.xml,new-seed.{json,html,md},diff.txt}
report_since "${ZOO_PREVIOUS:-}" nightly --json "$ZOO_OUT/nightly.json" --junit "$ZOO_OUT/nightly.xml" "$ZOO_OUT"/shards/fixed-*.json || status=$?

if compgen -G "$ZOO_OUT/shards/new-*.json" >/dev/null; then
    report new-seed --json "$ZOO_OUT/new-seed.json" "$ZOO_OUT"/shards/new-*.json ||
        echo "The new seed's report is not whole." >&2
fi

if [ ! -e "${ZOO_PREVIOUS:-}" ]; then
    echo "There is no previous night to compare with." | tee "$ZOO_OUT/diff.txt"
elif [ -e "$ZOO_OUT/nightly.json" ]; then
    # The registry decides the job: a regression that has been recorded since is news, and no failure.
    { "$ZOO_BIN/compilezoo" diff "$ZOO_PREVIOUS" "$ZOO_OUT/nightly.json" 2>&1 || true; } | tee "$ZOO_OUT/diff.txt"
fi
exit "$status"
