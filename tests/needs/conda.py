"""Locks and installs packages of conda-forge.

NAME.txt lists what is wanted. NAME.lock has a line for each package that comes of it, on each platform that
it has been locked on: the platform, name, version, build and SHA-256.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path
from typing import NamedTuple

from rattler import Gateway, MatchSpec, Subdir, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]
PLATFORM = str(Subdir.current())


class Locked(NamedTuple):
    platform: str
    name: str
    version: str
    build: str
    sha256: str


def read_lock(lock):
    return [Locked(*line.split()) for line in lock.read_text().splitlines()]


def read_wanted(lock):
    return [MatchSpec(word) for word in lock.with_suffix(".txt").read_text().split()]


async def write_lock(options, index):
    wanted = read_wanted(options.lock)
    records = await solve(CHANNELS, wanted, index, virtual_packages=VirtualPackage.detect())
    if options.no_deps:
        records = [record for record in records if any(spec.matches(record) for spec in wanted)]
    options.lock.touch()
    lines = [line for line in read_lock(options.lock) if line.platform != PLATFORM]
    lines += [
        Locked(PLATFORM, r.name.normalized, str(r.version), str(r.build), r.sha256.hex()) for r in records
    ]
    options.lock.write_text("".join(" ".join(line) + "\n" for line in sorted(lines)))


async def find_locked(locked, index):
    answers = await index.query(
        CHANNELS, [PLATFORM, "noarch"], [line.name for line in locked], recursive=False
    )
    offered = {record.sha256.hex(): record for records in answers for record in records if record.sha256}
    if gone := [line.name for line in locked if line.sha256 not in offered]:
        sys.exit(f"conda-forge doesn't have the locked build of {', '.join(gone)}")
    return [offered[line.sha256] for line in locked]


async def solve_like_other_platforms(lock, index):
    print(f"{lock} has no lines for {PLATFORM}, so dependencies are not pinned: run tests/needs/lock")
    versions = {line.name: line.version for line in read_lock(lock)}
    names = [spec.name.normalized for spec in read_wanted(lock)]
    specs = [f"{name}=={versions[name]}" for name in names]
    return await solve(CHANNELS, specs, index, virtual_packages=VirtualPackage.detect())


async def install_lock(options, index):
    if locked := [line for line in read_lock(options.lock) if line.platform == PLATFORM]:
        records = await find_locked(locked, index)
    else:
        records = await solve_like_other_platforms(options.lock, index)
    packages = options.cache / "packages"
    await install(records, options.folder, packages, execute_link_scripts=False, show_progress=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("lock", help="write this platform's lines of a lock")
    command.add_argument("--no-deps", action="store_true", help="leave out what the packages depend on")
    command.add_argument("lock", type=Path)
    command.set_defaults(run=write_lock)

    command = commands.add_parser("install", help="make a folder hold the packages of a lock")
    command.add_argument("lock", type=Path)
    command.add_argument("folder", type=Path)
    command.set_defaults(run=install_lock)

    options = parser.parse_args()
    asyncio.run(options.run(options, Gateway(cache_dir=options.cache / "index")))
    # rattler's threads can't be stopped, and now and then one crashes Python while that is finalizing
    # (https://github.com/PyO3/pyo3-async-runtimes/issues/40). So we leave without finalizing.
    sys.stdout.flush()
    os._exit(0)


main()
