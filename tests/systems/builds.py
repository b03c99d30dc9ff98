"""Builds of broker for other systems, and of the last release."""

import os
import subprocess

from harness.environment import REPO, TARGET, installed

# The commit of the last release, from which users upgrade.
RELEASED = "86b93eb"


def cross_build(target, variables):
    """Builds Rust's library too, since conda-forge doesn't have it ready for every target."""
    rust = installed("install_cross_rust")
    env = {**os.environ, "PATH": f"{rust}/bin:{os.environ['PATH']}", "RUSTC_BOOTSTRAP": "1", **variables}
    folder = TARGET / "cross"
    options = ["--locked", "--release", "-Zbuild-std", "--package", "broker", "--target", target]
    subprocess.run(
        [rust / "bin/cargo", "build", *options, "--target-dir", folder], cwd=REPO, env=env, check=True
    )
    return folder / target / "release"


def for_arm():
    emulator = installed("install_debian emulator")
    compiler, sysroot = str(emulator / "bin/aarch64-linux-gnu-gcc-12"), f"--sysroot={emulator}/root"
    variables = {
        "CC_aarch64_unknown_linux_gnu": compiler,
        "AR_aarch64_unknown_linux_gnu": str(emulator / "bin/aarch64-linux-gnu-ar"),
        "CFLAGS_aarch64_unknown_linux_gnu": sysroot,
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": compiler,
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS": f"-Clink-arg={sysroot}",
    }
    return cross_build("aarch64-unknown-linux-gnu", variables)


def released():
    source = TARGET / f"released-{RELEASED}"
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", RELEASED], cwd=REPO, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    options = ["--locked", "--release", "--package", "broker", "--target-dir", "target"]
    subprocess.run(["cargo", "build", *options], cwd=source, check=True)
    return source / "target/release"
