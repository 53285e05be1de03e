name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where torch's CPU builds are. Its default build for Linux brings gigabytes of CUDA libraries.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  together:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint docs demo test
      - run: INTEROP_PUBLIC_ROUTES=1 make support && git diff --exit-code docs/support.md
      - run: make matrix ARGS="-s simulated_cuda"
      - run: make soak ARGS="--hops 40000 --round-trips 100000"

  lane:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        lane:
          - numpy
          - framework(torch)
          - framework(tensorflow)
          - framework(paddle)
          - framework(jax)
          - framework(mlx)
          - packaging
          - sanitizers
          - portable
          - dask
          - newest_python
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: matrix.lane == 'newest_python'
        uses: mamba-org/setup-micromamba@v2
      - run: pip install -c ci/constraints.txt nox build Cython numpy setuptools
      - run: nox -f ci/noxfile.py -s "${{ matrix.lane }}"

  example-library:
    uses: ./.github/workflows/frameworks.yml
    with:
      working-directory: examples/library
      install: ../.. .[test]

  slow:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        lane:
          - arm
          - free_threaded
          - thread_sanitizer
          - oldest
          - newest
          - recipe
          - libtorch
          - real_model
          - libraries
          - scikit_learn
          - gymnasium
          - leaks
          - models
          - ports
          - sweep
          - checkpoints
          - s3
          - large_files
          - shards
          - workflows
          - macos
          - windows
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14t
            3.13
            3.11
      - if: matrix.lane == 'arm'
        run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu qemu-user
      - if: matrix.lane == 'windows'
        run: sudo apt-get update && sudo apt-get install -y wine wine64 libwine-dev clang-tools-16
      - if: contains(fromJSON('["workflows", "macos", "windows"]'), matrix.lane)
        uses: mamba-org/setup-micromamba@v2
      - run: pip install -c ci/constraints.txt nox build Cython numpy setuptools
      - run: nox -f ci/noxfile.py -s ${{ matrix.lane }}

  native:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -c ci/constraints.txt nox build Cython numpy setuptools
      - run: nox -f ci/noxfile.py -s "framework(torch)"

  # pyproject.toml lists the Pythons, 3.11 to 3.14 and 3.14t, and the tests that each wheel has to pass.
  wheels:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install cibuildwheel
      - run: cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
