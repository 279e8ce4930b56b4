name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  ZOO_PREVIOUS: reports/local/previous.json
  CPU_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  # Fixes the new seed and the previous night once, so that every shard splits the cases alike.
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      seed: ${{ steps.seed.outputs.seed }}
      previous: ${{ steps.previous.outputs.cache-matched-key }}
    steps:
      - id: seed
        run: echo "seed=$(date -u +%Y%m%d)" >> "$GITHUB_OUTPUT"
      - id: previous
        uses: actions/cache/restore@v5
        with:
          path: ${{ env.ZOO_PREVIOUS }}
          key: nightly-${{ github.run_id }}
          restore-keys: nightly-
      - uses: actions/upload-artifact@v7
        if: steps.previous.outputs.cache-matched-key != ''
        with:
          name: previous
          path: ${{ env.ZOO_PREVIOUS }}
          overwrite: true

  gpu:
    needs: plan
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        if: needs.plan.outputs.previous != ''
        with:
          name: previous
          path: reports/local
      - run: ci/nightly-shard.sh "$SHARD"
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          ZOO_NEW_SEED: ${{ needs.plan.outputs.seed }}
          ZOO_CACHE: ${{ runner.tool_cache }}/compilezoo # outlives the checkout, with the compile cache
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: reports/local/shards
          overwrite: true

  report:
    needs: [plan, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: reports/local/shards
      - uses: actions/download-artifact@v8
        if: needs.plan.outputs.previous != ''
        with:
          name: previous
          path: reports/local
      - run: ci/nightly-report.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ env.CPU_INDEX }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: nightly-record
          path: |
            reports/local/nightly.*
            reports/local/new-seed.*
            reports/local/diff.txt
          overwrite: true
      - if: ${{ !cancelled() && hashFiles('reports/local/nightly.md') != '' }}
        run: |
          cd reports/local
          {
            cat nightly.md
            if [ -e new-seed.md ]; then
              printf '\n# The new seed, which does not decide the job\n\n'
              cat new-seed.md
            fi
          } >> "$GITHUB_STEP_SUMMARY"
      # Only a whole night, red or green, becomes the previous one.
      - run: cp reports/local/nightly.json "$ZOO_PREVIOUS"
      - uses: actions/cache/save@v5
        with:
          path: ${{ env.ZOO_PREVIOUS }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}

  latest:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ci/latest.sh
        env:
          PIP_EXTRA_INDEX_URL: ${{ env.CPU_INDEX }}
      - if: ${{ !cancelled() && hashFiles('reports/local/latest/commit.md') != '' }}
        run: cat reports/local/latest/commit.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: latest-record
          path: reports/local/latest
          overwrite: true

  slow-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make slow
        env:
          PIP_EXTRA_INDEX_URL: ${{ env.CPU_INDEX }}
