#!/usr/bin/env bash
# Before a CI system stores the cache folder: drops Inductor's precompiled headers, which are nearly all of its size.
# Every run stores a new copy, and large ones would push the nightly job's record out of a shared quota.
set -euo pipefail
find "${ZOO_CACHE:-.compilezoo_cache}" -type d -name precompiled_headers -prune -exec rm -rf {} +
