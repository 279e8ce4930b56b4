#!/usr/bin/env bash
# One shard of the nightly job: ci/nightly-shard.sh I/N [pytest arguments].
# Seed 0 decides the exit status. It fails without a GPU, and when no case reached a verdict.
# shellcheck source=ci/common.sh
source "$(dirname "$0")/common.sh"

shard="${1:?name the shard, such as 1/4}"
shift
name="${shard/\//-of-}"
# Each worker holds a CUDA context on the same GPU, so their number does not follow the cores.
options=(-n "${ZOO_WORKERS:-4}" --zoo-tier nightly --zoo-device cuda --zoo-shard "$shard")
if [ -e "${ZOO_PREVIOUS:-}" ]; then
    options+=(--zoo-durations="$ZOO_PREVIOUS")
fi
options+=("$@")

status=0
zoo "${options[@]}" --zoo-report="$ZOO_OUT/shards/fixed-$name.json" || status=$?
[ "$status" -le 1 ] || exit "$status"

seed="${ZOO_NEW_SEED:-$(date -u +%Y%m%d)}"
if [ "$seed" != none ]; then
    echo "Tonight's new seed is $seed. It is reported apart and does not decide the job."
    explored=0
    # With a cache of its own that starts empty: no later night has a use for these results.
    rm -rf "$ZOO_CACHE/new-seed"
    zoo "${options[@]}" --zoo-seed "$seed" --zoo-cache="$ZOO_CACHE/new-seed" \
        --zoo-report="$ZOO_OUT/shards/new-$name.json" || explored=$?
    [ "$explored" != 2 ] || exit 2 # interrupted
fi
exit "$status"
