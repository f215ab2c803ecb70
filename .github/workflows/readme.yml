# Follows the README as a new user would, on Linux and on Apple Silicon.
name: README

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
        working-directory: a folder
    steps:
      - uses: actions/checkout@v4
        with:
          # A researcher's path often has a space in it.
          path: a folder
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make run
      - name: Train on a file, predict, and tabulate the bounds
        run: |
          source .venv/bin/activate
          python - <<'END'
          from sklearn.datasets import load_wine

          table = load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
          table[:150].to_csv("mine.csv", index=False)
          table[150:].drop(columns="target").to_csv("new.csv", index=False)
          END
          pnnjax train --data mine.csv --out runs/mine
          pnnjax predict runs/mine new.csv
          pnnjax bound --depth 5 --rows 50000
          python experiments/figure_01_threshold.py
      - run: make test
      - run: make test-all ARGS="-m slow"
