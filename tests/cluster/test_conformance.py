"""The conformance suite's server scenarios, on three replicas behind round-robin nginx."""

from gateway.test_conformance import test_every_required_server_scenario_passes  # noqa: F401
