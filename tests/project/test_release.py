"""A release has its files where cargo-binstall's settings and the Homebrew formula look for them.

The scripts are the real ones, and the compiler is a stand-in. Neither installer runs here: the tests follow
their settings.
"""

import functools
import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import threading
import tomllib
from fnmatch import fnmatch
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import REPO, open_folder
from harness.stack import web

VERSION = tomllib.loads((REPO / "Cargo.toml").read_text())["workspace"]["package"]["version"]
PACKAGE = tomllib.loads((REPO / "broker/Cargo.toml").read_text())["package"]
# As cargo and cargo-binstall find them.
PROGRAMS = [PACKAGE["name"], *(file.stem for file in REPO.glob("broker/src/bin/*.rs"))]
TARGETS = {
    ("macos", "arm"): "aarch64-apple-darwin",
    ("macos", "intel"): "x86_64-apple-darwin",
    ("linux", "arm"): "aarch64-unknown-linux-gnu",
    ("linux", "intel"): "x86_64-unknown-linux-gnu",
}
STAND_INS = {
    # It installs small scripts that run the built programs, which would take long to compress.
    "cargo": """
        bin=$CARGO_TARGET_DIR/stage/bin && mkdir "$bin"
        for program in "$BUILT"/*; do
            printf '#!/bin/sh\\nexec %s "$@"\\n' "$program" >"$bin/${program##*/}"
        done
        chmod 755 "$bin"/*
    """,
    "rustc": 'echo "$TARGET"',
    # On Linux the script would go on to cargo-deb.
    "uname": "echo Darwin",
}


@pytest.fixture(scope="module")
def dists(binaries):
    """What packaging/build writes on each of the four machines."""
    with open_folder() as top:
        for name, script in STAND_INS.items():
            (top / name).write_text(f"#!/bin/sh\n{script}\n")
            (top / name).chmod(0o755)
        # In a container the checkout may belong to another account.
        (top / "gitconfig").write_text("[safe]\ndirectory = *\n")
        env = {**os.environ, "PATH": f"{top}:{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": top / "gitconfig"}
        for target in TARGETS.values():
            env.update(BUILT=binaries, TARGET=target, CARGO_TARGET_DIR=top / target)
            subprocess.run([REPO / "packaging/build"], env=env, check=True)
        yield [top / target / "dist" for target in TARGETS.values()]


def gather(url, output, dists, tag=f"v{VERSION}"):
    command = [REPO / "packaging/release", url, output, *dists]
    return subprocess.run(command, env={**os.environ, "TAG": tag}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def repository(dists):
    """The URL of a server that has the release where GitHub would."""
    with open_folder() as site:
        handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            url = f"http://127.0.0.1:{server.server_port}"
            (site / "releases/download").mkdir(parents=True)
            done = gather(url, site / f"releases/download/v{VERSION}", dists)
            assert done.returncode == 0, done.stderr
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield url
            server.shutdown()


def download(url):
    return web.get(url).raise_for_status().content


def asset(repository, name):
    return download(f"{repository}/releases/download/v{VERSION}/{name}")


def members(tarball):
    with tarfile.open(fileobj=io.BytesIO(tarball)) as archive:
        return {member.name: member for member in archive}


@pytest.mark.parametrize("target", TARGETS.values())
def test_binstalls_settings_lead_to_all_three_programs(repository, target):
    settings = PACKAGE["metadata"]["binstall"]

    def filled(template, **more):
        values = {"repo": repository, "name": PACKAGE["name"], "version": VERSION, "target": target, **more}
        return re.sub(r"\{ (\w+) \}", lambda found: values[found[1]], template)

    found = members(download(filled(settings["pkg-url"])))
    assert len(PROGRAMS) == 3 and settings["pkg-fmt"] == "tgz"
    for name in PROGRAMS:
        member = found[filled(settings["bin-dir"], bin=name)]
        assert member.isfile() and (member.mode, member.uid, member.gid) == (0o755, 0, 0)


def test_the_manual_gives_binstall_the_same_url():
    template = PACKAGE["metadata"]["binstall"]["pkg-url"].replace("{ repo }", "URL")
    assert f"--pkg-url '{template}'" in (REPO / "docs/install.md").read_text()


@pytest.mark.parametrize("system, processor", TARGETS)
def test_the_formula_names_each_machines_tarball_and_installs_all_of_it(repository, system, processor):
    formula = asset(repository, "broker.rb").decode()
    blocks = rf'on_{system} do.*?on_{processor} do\s+url "(.*?)"\s+sha256 "(.*?)"'
    url, checksum = re.search(blocks, formula, re.DOTALL).groups()
    tarball = download(url)
    assert TARGETS[system, processor] in url and hashlib.sha256(tarball).hexdigest() == checksum

    # Homebrew enters a tarball's only folder.
    files = {name.split("/", 1)[1] for name, member in members(tarball).items() if member.isfile()}
    patterns = re.findall(r'\.install (?:Dir\[)?"(.*?)"', formula)
    installed = [{file for file in files if fnmatch(file, pattern)} for pattern in patterns]
    assert all(installed) and set().union(*installed) == files


def test_the_checksums_cover_every_file(repository):
    lines = asset(repository, "SHA256SUMS").decode().splitlines()
    assert len(lines) == len(TARGETS) + 1
    for checksum, name in map(str.split, lines):
        assert hashlib.sha256(asset(repository, name)).hexdigest() == checksum


def test_a_tarball_has_every_page_of_the_manual(dists):
    (tarball,) = dists[0].glob("*.tar.gz")
    names = {name.partition("/share/doc/broker/")[2] for name in members(tarball.read_bytes())}
    assert {str(page.relative_to(REPO)) for page in REPO.glob("docs/**/*.md")} <= names


def test_a_wrong_tag_a_missing_machine_or_a_damaged_package_stops_the_release(dists, tmp_path):
    damaged = shutil.copytree(dists[0], tmp_path / "damaged")
    next(damaged.glob("*.tar.gz")).write_text("cut short")
    for number, (folders, tag, complaint) in enumerate(
        [
            (dists, "v99.0.0", "The tag is v99.0.0"),
            (dists[1:], "", "aarch64-apple-darwin"),
            ([damaged, *dists[1:]], "", "did NOT match"),
        ]
    ):
        done = gather("http://127.0.0.1", tmp_path / str(number), folders, tag)
        assert done.returncode != 0 and complaint in done.stderr
