"""`server update`, `add --replace`, and a server's data across a change of version."""

import json
import os
import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ctl.owner import call
from harness import wait_for
from harness.published import MEMORY, OLD_MEMORY, PINNING

LIMITS = 'tools = { deny = ["drop_*"] } # mine\n'


def append(ctl, text):
    with (ctl.home / "policy.toml").open("a") as policy:
        policy.write(text)


def test_an_update_keeps_grants_secrets_and_limits(ctl, online):
    notes, more = ctl.folder("notes"), ctl.folder("more")
    options = ["--read", notes, "--no-network", "-e", "TOKEN", "-e", "MODE=a", "--display-name", "Mine"]
    ctl("server", "add", "a", *options, "--", *ctl.probe, "--api-key", "one", env={"TOKEN": "two"})
    append(ctl, LIMITS)
    before = ctl.rules()["a"]

    said = ctl("server", "update", "a", "--", *ctl.probe, "--key={API_KEY}", "--token", "three", more).stderr
    assert f"grant a --write {more}" in said
    changed = {key for key, value in ctl.rules()["a"].items() if before.get(key) != value}
    assert changed == {"args", "placeholders"} and ctl.rules()["a"].keys() == before.keys()
    assert LIMITS in (ctl.home / "policy.toml").read_text()
    args = ["--key=one", "--token", "three", str(more)]
    seen = wait_for(lambda: (seen := call(online, online.token, "a")) and seen["args"] == args and seen, 60)
    assert (seen["env"]["TOKEN"], seen["env"]["MODE"]) == ("two", "a")
    assert json.loads(ctl("server", "list", "--json").stdout)[0]["display_name"] == "Mine"

    ctl("server", "update", "a", "-e", "MODE=b")
    wait_for(lambda: (call(online, online.token, "a") or {"env": {}})["env"].get("MODE") == "b", 60)


def test_an_update_drops_no_secret_unasked_and_enables_nothing(ctl):
    ctl("server", "add", "a", "--", "cat", "--api-key", "one")
    ctl("server", "disable", "a")
    refused = ctl("server", "update", "a", "--", "cat", check=False)
    assert refused.returncode == 1 and "the secret API_KEY" in refused.stdout
    assert ctl.secrets() == {"a": {"API_KEY": "one"}}
    ctl("server", "update", "a", "--yes", "--", "cat")
    assert ctl.secrets() == {} and ctl.rules()["a"]["enabled"] is False
    assert "nothing to change" in ctl.fails("server", "update", "a")
    assert "no rule named b" in ctl.fails("server", "update", "b", "--", "cat")


def test_replace_shows_what_would_be_lost_and_asks(ctl):
    notes = ctl.folder("notes")
    ctl("server", "add", "a", "--read", notes, "--no-network", "--", "cat")
    append(ctl, LIMITS)
    before = ctl.rules()
    replace = ["server", "add", "a", "--replace", "--", "cat", "-u"]
    refused = ctl(*replace, check=False)
    assert refused.returncode == 1 and "--yes" in refused.stderr
    for loss in ['tools.deny = ["drop_*"]', "network = false", f'read = ["{notes}"]']:
        assert loss in refused.stdout
    for answer, status in [("", 1), ("y", 0)]:
        assert ctl.rules() == before
        with ctl.at_terminal(*replace) as terminal:
            terminal.shows("Go ahead? [y/N]")
            terminal.type(answer)
            assert terminal.process.wait(30) == status
    assert "tools" not in ctl.rules()["a"]


def test_the_memory_server_keeps_its_graph_across_versions(ctl):
    pinning = [f"--env={name}={value}" for name, value in PINNING.items()]
    entity = {"name": "Kept", "entityType": "thing", "observations": []}
    # This version ignores MEMORY_FILE_PATH, so it stores its graph where every version does by default.
    ctl("server", "add", "m", *pinning, "--", "npx", "-y", OLD_MEMORY)
    ctl("server", "test", "m", "--call", "create_entities", json.dumps({"entities": [entity]}))
    ctl("server", "update", "m", "--", "npx", "-y", MEMORY)
    assert "Kept" in ctl("server", "test", "m", "--call", "read_graph").stdout
    ctl("server", "test", "m", "--call", "delete_entities", '{"entityNames": ["Kept"]}')
    assert "Kept" not in ctl("server", "test", "m", "--call", "read_graph").stdout


KEEPER = """
import os, sys
def main():
    if "--store" in sys.argv:
        open(os.path.dirname(__file__) + "/diary.txt", "w").write("dear")
"""


def npm_package(folder, version):
    manifest = {"name": "diary", "version": version, "bin": "main.js"}
    (folder / "package.json").write_text(json.dumps(manifest))
    store = (
        'if (process.argv.includes("--store")) require("fs").writeFileSync(__dirname + "/diary.txt", "dear")'
    )
    (folder / "main.js").write_text(f"#!/usr/bin/env node\n{store}\n")
    archive = folder / f"diary-{version}.tgz"
    files = ["--transform", "s,^,package/,", "package.json", "main.js"]
    subprocess.run(["tar", "czf", archive, *files], cwd=folder, check=True)
    return ["npx", "--offline", "-y", "--package", archive, "diary"]


def python_package(folder, version):
    wheel = folder / f"diary-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("diary/__init__.py", KEEPER)
        for name, text in {
            "METADATA": f"Metadata-Version: 2.1\nName: diary\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ndiary = diary:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"diary-{version}.dist-info/{name}", text)
    return ["uvx", "--offline", "--from", wheel, "diary"]


@pytest.mark.parametrize("package", [npm_package, python_package])
def test_data_in_a_packages_folder_is_not_left_behind_unasked(ctl, package):
    folder = ctl.folder("packages")
    first, second = package(folder, "1.0.0"), package(folder, "2.0.0")
    # These packages speak no MCP, and end at once.
    ctl("server", "add", "d", "--read", folder, "--", *first)
    ctl.fails("server", "test", "d")
    ctl("server", "update", "d", "--", *second)
    ctl("server", "update", "d", "--", *second, "--store")
    ctl.fails("server", "test", "d")
    ctl("server", "update", "d", "--", *second)

    for command in [["update", "d"], ["add", "d", "--replace", "--read", folder]]:
        refused = ctl("server", *command, "--", *first, check=False)
        named = [line.strip() for line in refused.stdout.splitlines() if line.startswith("    ")]
        assert refused.returncode == 1 and [open(file).read() for file in named] == ["dear"]
    ctl("server", "update", "d", "--yes", "--", *first)


def test_data_in_a_packages_folder_outlasts_a_new_release_that_npx_installs(ctl):
    folder = ctl.folder("registry")
    registry = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=ctl.broker.enter_context(registry).serve_forever, daemon=True).start()
    ctl.broker.callback(registry.shutdown)
    url = f"http://127.0.0.1:{registry.server_port}"

    def publish(version):
        npm_package(folder, version)
        dist = {"tarball": f"{url}/diary-{version}.tgz"}
        manifest = {"name": "diary", "version": version, "bin": {"diary": "main.js"}, "dist": dist}
        package = {"name": "diary", "dist-tags": {"latest": version}, "versions": {version: manifest}}
        (folder / "diary").write_text(json.dumps(package))
        # The server gives times in whole seconds, and npm asks whether there is anything newer.
        os.utime(folder / "diary", (0, int(version[0])))

    npx = ["npx", "--registry", url, "--no-audit", "--prefer-online", "-y", "diary"]
    publish("1.0.0")
    ctl("server", "add", "d", "--host", url.removeprefix("http://"), "--", *npx, "--store")
    ctl.fails("server", "test", "d")
    ctl("server", "update", "d", "--", *npx)
    [original] = ctl.home.rglob("diary.txt")

    publish("2.0.0")
    said = ctl.fails("server", "test", "d")
    assert not original.exists()
    [kept] = ctl.home.rglob("diary.txt")
    assert kept.read_text() == "dear" and f"it is also kept as {kept}" in said
