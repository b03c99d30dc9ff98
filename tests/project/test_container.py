"""The compose file and the manifest give the gateway only options and variables that it has."""

import re

import pytest

from harness import REPO


@pytest.mark.parametrize("name", ["compose.yaml", "kubernetes.yaml"])
def test_the_gateway_knows_each_option_and_variable(broker, name):
    text = (REPO / "packaging/container" / name).read_text()
    [arguments] = re.findall(r"(?:command|args): \[(.*)\]", text)
    # An unknown option before --help is an error all the same.
    usage = broker.run("gateway", *arguments.replace('"', "").split(", "), "--help").stdout
    variables = set(re.findall(r"BROKER_\w+", text)) - {"BROKER_IMAGE"}
    assert variables and variables <= set(re.findall(r"BROKER_\w+", usage))
