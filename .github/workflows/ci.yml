name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  dev:
    strategy:
      fail-fast: false
      matrix:
        # A tag, or a run that is started by hand, also gets the packages and the slow checks.
        command: >-
          ${{ fromJSON((github.ref_type == 'tag' || github.event_name == 'workflow_dispatch')
          && '["lint", "test", "package", "check sanitizers", "check threads", "check clang", "check neon", "check fuzz"]'
          || '["lint", "test"]') }}
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # Network namespaces stand for hosts in the tests, and MPI's processes share memory.
      options: --privileged --shm-size 2g
    env:
      CCACHE_DIR: /tmp/ccache
      CCACHE_MAXSIZE: 1G
    steps:
      - name: Install what the actions need
        run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git zstd
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # clang-tidy chooses its files by their history.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ${{ matrix.command }}-${{ github.sha }}
          restore-keys: ${{ matrix.command }}-
      - run: ./dev ${{ matrix.command }}
      - if: matrix.command == 'package'
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
