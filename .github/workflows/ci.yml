name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      matrix:
        target: [cpu, cuda]
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for PyTorch
        if: matrix.target == 'cuda'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: docker build --target "$TARGET" --tag "penwatch:$TARGET" .
      - name: Import what a worker needs, as a pod would run it
        run: >-
          docker run --rm --read-only --tmpfs /tmp --network none --cap-drop ALL "penwatch:$TARGET"
          python -c "import kfp, ray, openvino, penwatch.inference.worker"
