name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # The committed kernel objects are what this rustc makes.
      image: rust:1.95-bookworm
      # The tests count the whole machine, and make cgroups and mounts.
      options: --privileged --init --cgroupns=host --volume /sys/fs/cgroup:/sys/fs/cgroup
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt rust-src
      - run: mount -t tracefs none /sys/kernel/tracing
      - run: .ci/run
      - run: cargo xtask audit --advisories
