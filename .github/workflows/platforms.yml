# Tests on the platforms that .ci/run can only emulate or inspect.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --editable '.[corpus,cross]' filelock llguidance pytest pytest-xdist
      - name: Compile, verify and time a tokenizer
        run: python examples/demo.py
      - name: Install a wheel, and run its self-check
        run: |
          tokc compile google-t5/t5-small --name t5 --wheel dist --c-library lib
          python -m pip install --no-index --find-links dist tokc-t5
          python -m tokc_t5
      - name: Test the kernels and the binding
        run: python -m pytest --numprocesses auto --dist loadfile tests/templates/kernel tests/templates/python
      - name: Run the whole suite
        if: runner.os == 'Linux'
        run: make test PYTHON=python
