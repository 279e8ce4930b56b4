name: commit

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: commit-${{ github.ref }}
  cancel-in-progress: true

jobs:
  commit-tier:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      - run: ci/commit.sh
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: commit-record
          path: reports/local/commit.json
