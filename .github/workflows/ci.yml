name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  linux:
    runs-on: ubuntu-24.04
    # The tests unpack Debian's packages, and those that use several accounts need root.
    container:
      image: rust:1.95-bookworm
      # Docker's own filters would stand in for the sandbox under test, and hide its faults.
      options: --init --privileged
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-pip
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95 && brew install flock
      - run: cargo test --locked --workspace
      # The other end-to-end tests read /proc, or need programs from Debian.
      - run: >-
          tests/run tests/connect/test_bridge.py tests/connect/test_sdks.py
          tests/gateway/test_merged.py tests/gateway/test_relay.py tests/gateway/test_sdks.py
          tests/project/test_manual.py

  packages:
    strategy:
      fail-fast: false
      matrix:
        # A program runs on the C library that it was built with, and on later ones.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - if: runner.os == 'Linux'
        run: cargo install --locked cargo-deb
      - run: packaging/build
      - run: packaging/check
      - uses: actions/upload-artifact@v4
        with:
          name: broker-${{ runner.os }}-${{ runner.arch }}
          path: target/dist
          if-no-files-found: error

  image:
    needs: packages
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: broker-Linux-*
          path: target/dist
      - run: packaging/container/build target/dist/*/*.tar.gz
      - run: packaging/container/check
      - run: buildah manifest push --all localhost/broker-gateway oci-archive:image.tar
      - uses: actions/upload-artifact@v4
        with:
          name: image
          path: image.tar
          if-no-files-found: error

  # This job alone may write to the registry, and it runs none of the repository's code.
  publish:
    if: github.event_name == 'push'
    needs: [linux, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: image
      - env:
          TOKEN: ${{ github.token }}
        run: skopeo login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
      # The tag is `main`, or the version in a tag such as v0.2.0. A registry's names are in lower case.
      - run: >-
          skopeo copy --all oci-archive:image.tar
          "docker://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/broker-gateway:${GITHUB_REF_NAME#v}"
