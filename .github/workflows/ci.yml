# Checked with actionlint, but never yet run on GitHub.
name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # tests/compat takes each release from the history
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable ".[test,lint]"
      - run: python -m playwright install --with-deps chromium
      - run: ruff check && ruff format --check
      - run: mypy && mypy --platform win32
      # With CI set, a test fails if it lacks Wine, a renderer or the sample files, which this runner does.
      - run: env -u CI python -m pytest -n 2

  windows:
    runs-on: windows-2022
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # A virtual environment, as the guide installs it: its python.exe is a launcher.
      - run: python -m venv .venv
      - run: .venv\Scripts\python -m pip install --editable . pytest pytest-timeout
      - run: .venv\Scripts\python -m pytest tests/windows
        env:
          FARMD_TEST_SERVICE: "1"
