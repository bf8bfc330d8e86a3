name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # Debian 12 has LLVM 22 and both guest kernels. The suites load eBPF programs and make cgroups.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --init --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: bash .ci/run
