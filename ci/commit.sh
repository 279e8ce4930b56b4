#!/usr/bin/env bash
# The job for every commit: the commit tier on the CPU, reusing what the last run left. Arguments go to pytest.
# ZOO_BASELINE names the base branch's record. An output that has moved since is reported, and fails nothing.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

status=0
record="$ZOO_OUT/commit.json"
rm -f "$record"
zoo -n "${ZOO_WORKERS:-logical}" --zoo-tier commit --zoo-device cpu --zoo-changed --zoo-report="$record" \
    --junitxml="$ZOO_OUT/commit.xml" "$@" || status=$?
if [ -e "$record" ]; then
    report_since "${ZOO_BASELINE:-}" commit "$record" || [ "$status" != 0 ] # a red run keeps its own status
fi
exit "$status"
