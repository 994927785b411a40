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
    container: debian:12 # clang-format's output changes between versions, so the system is pinned
    timeout-minutes: 40
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for the CUDA Toolkit, NCCL and PyTorch
        with:
          init-shell: none
      - run: bash .ci/run
