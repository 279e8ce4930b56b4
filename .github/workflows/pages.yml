name: pages

on:
  workflow_run:
    workflows: [nightly]
    types: [completed]

permissions:
  contents: read

concurrency: pages

jobs:
  # A red night is published too: that is when the page is wanted.
  publish:
    if: github.event.workflow_run.conclusion != 'cancelled' && github.event.workflow_run.head_branch == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: nightly-record
          path: record
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - run: mkdir site && cp record/nightly.html site/index.html && cp record/nightly.json site/
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - id: deployment
        uses: actions/deploy-pages@v4
