name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install cibuildwheel==4.4.0
      - run: cibuildwheel --output-dir wheelhouse
      - name: Score a row with the installed wheel
        # ONNX Runtime publishes no wheel for Intel Macs.
        if: matrix.runner != 'macos-15-intel'
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -c constraints.txt wheelhouse/*.whl
          "$RUNNER_TEMP/venv/bin/python" -c "
          import rawserve, rawserve._core
          row = {'user_id': -8070450532247928832, 'country': 'DE', 'clicked': [17, 99], 'query': 'red shoes', 'price': 39.5}
          [score] = rawserve.load('models/demo/demo.onnx', device='cpu').predict([row])
          assert abs(score - 0.205672) < 1e-5, score"
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error
