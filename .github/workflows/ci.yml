name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95.0-bookworm
      # The tests make network namespaces, and boot systemd.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory '*'
      # The full recordings are not in the repository.
      - run: .ci/run --without-recordings

  release:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust and the packaging tools
        run: |
          rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
          rustup target add {aarch64,powerpc64le,s390x}-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes rpm qemu-user-static libc6-{arm64,ppc64el,s390x}-cross
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --locked | sed 's/.*[#@]//')"
      - run: deploy/package x86_64 aarch64 powerpc64le s390x
      - run: .ci/emulated aarch64 powerpc64le s390x
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -n "/^## ${GITHUB_REF_NAME#v}\$/,/^## /{/^## /!p}" CHANGELOG.md >target/notes.md
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file target/notes.md target/dist/*
