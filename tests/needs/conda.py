"""Makes a folder hold the conda-forge packages that a file lists, one a line."""

import argparse
import asyncio
from pathlib import Path

from rattler import Gateway, MatchSpec, VirtualPackage, install, solve


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--no-deps", action="store_true", help="leave out what the packages depend on")
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()

    specs = [MatchSpec(line) for line in options.file.read_text().split()]
    index = Gateway(cache_dir=options.cache / "index")
    records = await solve(["conda-forge"], specs, index, virtual_packages=VirtualPackage.detect())
    if options.no_deps:
        records = [record for record in records if any(spec.matches(record) for spec in specs)]
    packages = options.cache / "packages"
    await install(records, options.folder, packages, execute_link_scripts=False, show_progress=False)


asyncio.run(main())
