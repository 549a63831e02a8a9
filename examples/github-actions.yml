# Runs matrix.yaml on two kinds of GPU runner, merges the results, and holds them against a committed baseline.
# Copy it to .github/workflows/. Set the repository variable VALIDATOR_SOURCE to what pip should install:
# a wheel's path, or git+URL@TAG of your copy of validator.
name: GPU matrix

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  VALIDATOR_SOURCE: ${{ vars.VALIDATOR_SOURCE }}

jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        gpu: [a100, h100]
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$VALIDATOR_SOURCE"
      # One probe at a time, so that the timings can be compared.
      - run: validator run matrix.yaml --jobs 1 --out results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.gpu }}
          path: results
          if-no-files-found: error

  gate:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$VALIDATOR_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
      # Each report is named, so a runner that left none stops the gate.
      - run: validator report results-a100 results-h100 --out merged --gate
      # To start or renew the baseline, commit merged/report.json from a good run as baseline.json.
      - if: ${{ !cancelled() && hashFiles('baseline.json') != '' }}
        run: validator diff baseline.json merged
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: merged
          path: merged
