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
      - id: build
        run: cargo build --locked --workspace
      # Each of these runs even if one before it fails.
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/broker ctl doctor --self-test
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: cargo test --locked --workspace --no-fail-fast
      # The other end-to-end tests read /proc, or need programs from Debian. The tests' own clients need more
      # descriptors than a shell has on macOS.
      - if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: ulimit -n 4096 && tests/run @tests/systems/macos.txt
        env:
          # The runner is thrown away, so a test may load jobs into its launchd.
          BROKER_TEST_LAUNCHD: 1

  packages:
    strategy:
      fail-fast: false
      matrix:
        # A program runs on the C library that it was built with, and on later ones.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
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

  # This runs without a tag too, so that a release is not the first time that its files are put together.
  release-files:
    needs: packages
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: broker-*
          path: target/dist
      - run: packaging/release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" target/release-files target/dist/*
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
      # Before anything from Homebrew has run here.
      - uses: actions/upload-artifact@v4
        with:
          name: release-files
          path: target/release-files
          if-no-files-found: error
      - run: brew install cargo-binstall
      - run: packaging/check-installers target/release-files

  # This job alone may write to the repository, and it runs none of the repository's code.
  release:
    if: github.ref_type == 'tag'
    needs: [linux, macos, release-files]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release-files
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$IS_PRERELEASE" ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}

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
