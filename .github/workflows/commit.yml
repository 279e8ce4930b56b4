name: commit

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: commit-${{ github.ref }}
  cancel-in-progress: true

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  ZOO_BASELINE: reports/local/baseline.json

jobs:
  harness:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      - run: make lint
      - run: make test

  commit-tier:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      # Inductor builds for the processor at hand, and hosted runners differ.
      - id: processor
        run: echo "flags=$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo | sha256sum | cut -c1-12)" >> "$GITHUB_OUTPUT"
      - id: cache
        uses: actions/cache/restore@v5
        with:
          path: .compilezoo_cache
          key: zoo-${{ steps.processor.outputs.flags }}-${{ hashFiles('ci/constraints.txt') }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: zoo-${{ steps.processor.outputs.flags }}-${{ hashFiles('ci/constraints.txt') }}-
      # A pull request can read its base branch's cache, and a push finds its own branch's last record.
      - uses: actions/cache/restore@v5
        with:
          path: ${{ env.ZOO_BASELINE }}
          key: record-${{ github.base_ref || github.ref_name }}-${{ github.event.pull_request.base.sha || github.event.before }}
          restore-keys: record-${{ github.base_ref || github.ref_name }}-
      - run: ci/commit.sh
      - if: ${{ !cancelled() }}
        run: ci/trim-cache.sh
      # After a red run too, so that the fix reruns only what failed or changed.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: .compilezoo_cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - if: github.event_name == 'push'
        run: cp reports/local/commit.json "$ZOO_BASELINE"
      - uses: actions/cache/save@v5
        if: github.event_name == 'push'
        with:
          path: ${{ env.ZOO_BASELINE }}
          key: record-${{ github.ref_name }}-${{ github.sha }}
      - if: ${{ !cancelled() && hashFiles('reports/local/commit.md') != '' }}
        run: cat reports/local/commit.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: commit-record
          path: reports/local/commit.*
          overwrite: true
