"""What the privileged program and the exposed one may hold, by Cargo's graph and by their symbols."""

import re

import pytest

from harness import REPO
from harness.stdio import sh

NETWORK = re.compile(
    r"tls|ssl|^ring|aws_lc|webpki"
    r"|http|^h[23]$|^hyper|^reqwest|^ureq|^curl|^axum|^tower"
    r"|tungstenite|websocket"
    r"|^tokio|^mio$|^futures|^async_|^smol|^socket2"
)
# Our crates that may stand under each of the separated ones.
BELOW = {
    "text": set(),
    "schema": {"text"},
    "disk": {"text"},
    "ipc": {"text", "disk"},
    "sandbox": {"text", "disk"},
    "policy": {"text", "disk", "ipc", "sandbox"},
    "filter": {"text", "disk", "ipc", "sandbox", "policy"},
    "supervisor": {"text", "disk", "sandbox"},
    "keeper": {"text", "disk", "ipc", "sandbox", "policy", "supervisor"},
    "scrubber": {"text", "disk", "ipc", "sandbox"},
    "spawner": {"text", "disk", "ipc", "sandbox", "policy", "filter", "keeper", "scrubber", "supervisor"},
    "tunneld": {"text", "disk", "ipc", "sandbox", "schema", "dial", "link", "liveness"},
}


def in_graph(package):
    """The crates that a package links, on any platform."""
    options = ["--edges", "normal,no-proc-macro", "--target", "all", "--all-features", "--prefix", "none"]
    tree = sh("cargo", "tree", "--locked", "--package", package, *options, cwd=REPO)
    return {line.split()[0].replace("-", "_") for line in tree.splitlines()}


def in_program(program):
    """The crates that have code in a program. All three come from one package, so no graph shows this."""
    named = set(re.findall(r"(?<![\w:])(\w+)::", sh("nm", "--demangle", program)))
    locked = re.findall(r'^name = "(.+)"', (REPO / "Cargo.lock").read_text(), re.MULTILINE)
    return named & {name.replace("-", "_") for name in locked}


def imports(program):
    return set(re.findall(r"[Uw] _?(\w+)", sh("nm", "--undefined-only", program)))


def ours(crates):
    return {crate.removeprefix("broker_") for crate in crates if crate.startswith("broker_")}


def networking(crates):
    return set(filter(NETWORK.search, crates))


@pytest.mark.parametrize("crate", ["spawner", "policy", "ipc"])
def test_the_privileged_crates_depend_on_no_network_stack(crate):
    assert networking(in_graph(f"broker-{crate}")) == set()


@pytest.mark.parametrize("crate", BELOW)
def test_a_separated_crate_depends_only_on_those_below_it(crate):
    assert ours(in_graph(f"broker-{crate}")) - BELOW[crate] == {crate}


@pytest.mark.parametrize("crate", ["gateway", "connect", "web", "mcp"])
def test_what_faces_the_network_depends_on_neither_rules_nor_the_sandbox(crate):
    crates = in_graph(f"broker-{crate}")
    assert ours(crates) & {"policy", "sandbox", "ipc", "spawner", "tunneld"} == set()
    assert "landlock" not in crates


def exports(crate):
    statements = re.findall(r"^pub .*", (REPO / crate / "src/lib.rs").read_text(), re.MULTILINE)
    return re.findall(r"(\w+)[,};(]", "\n".join(statements))


def test_the_spawner_is_no_library(binaries):
    assert exports("spawner") == ["main"]
    assert "spawner" not in ours(in_program(binaries / "broker"))


def test_tunneld_exports_only_the_two_ways_to_run_it():
    assert exports("tunneld") == ["InProcess", "Error", "main"]


def test_the_built_spawner_holds_no_network_stack(binaries):
    crates = in_program(binaries / "broker-spawner")
    assert networking(crates) == set()
    assert ours(crates) - BELOW["spawner"] == {"spawner"}
    assert "getaddrinfo" not in imports(binaries / "broker-spawner")


def test_the_built_tunneld_holds_no_spawner_or_gateway_and_starts_no_process(binaries):
    assert ours(in_program(binaries / "broker-tunneld")) - BELOW["tunneld"] == {"tunneld"}
    assert not [name for name in imports(binaries / "broker-tunneld") if re.search("exec|fork$|spawn", name)]


def test_these_checks_find_all_of_that_in_the_main_program(binaries):
    for crates in [in_graph("broker"), in_program(binaries / "broker")]:
        assert networking(crates) >= {"rustls", "hyper", "tungstenite", "tokio"}
        assert ours(crates) >= {"policy", "sandbox", "gateway"}
    assert "spawner" in ours(in_graph("broker"))
    assert imports(binaries / "broker") >= {"getaddrinfo", "execvp"}
