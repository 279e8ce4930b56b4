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
      - run: ci/commit.sh
      - if: ${{ !cancelled() }}
        run: ci/trim-cache.sh
      # After a red run too, so that the fix reruns only what failed or changed.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: .compilezoo_cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - if: ${{ !cancelled() && hashFiles('reports/local/commit.md') != '' }}
        run: cat reports/local/commit.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: commit-record
          path: reports/local/commit.*
          overwrite: true
