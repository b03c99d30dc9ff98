"""Fixtures and hooks for every end-to-end test. The fixtures for one area are in that area's folder."""

import signal

import pytest

# So that an assertion in these shows its values, as one in a test does.
pytest.register_assert_rewrite(
    "harness", "accounts", "census", "connect", "ctl", "dashboard", "faults", "formats", "sandbox"
)

from accounts.people import Chromium  # noqa: E402
from harness import Broker, staged_node_scripts, staged_programs, transcript  # noqa: E402
from harness.backend import Daemon  # noqa: E402


@pytest.fixture(scope="session")
def binaries(pytestconfig):
    with staged_programs("release" if pytestconfig.getoption("long") else "debug") as folder:
        yield folder


@pytest.fixture(scope="session")
def node_dir():
    with staged_node_scripts() as folder:
        yield folder


@pytest.fixture
def broker(binaries):
    with Broker(binaries) as broker:
        yield broker


@pytest.fixture(scope="module")
def chromium(binaries, node_dir):
    with Broker(binaries) as broker:
        yield Chromium(broker, node_dir)


@pytest.fixture
def daemon(broker):
    """`broker run`, not yet launched, and a scripted backend for it."""
    return Daemon(broker)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    transcript.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Adds to a failure what the clients last saw, and the logs, before the fixtures delete those."""
    report = yield
    if report.failed:
        report.sections.append(("last sent and received", transcript.text() or "(nothing)"))
        for broker in Broker.in_use:
            report.sections.extend(broker.logs())
    return report


def pytest_configure():
    # A shell starts a background job with SIGINT ignored. The programs that tests interrupt would inherit
    # that, but they don't inherit a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="run the tests that are too slow for CI, and no others"
    )


def pytest_collection_modifyitems(config, items):
    long = [item for item in items if item.get_closest_marker("long")]
    if config.getoption("long"):
        config.hook.pytest_deselected(items=[item for item in items if item not in long])
        items[:] = long
        return
    for item in long:
        item.add_marker(pytest.mark.skip(reason="too slow for CI"))


def pytest_terminal_summary(terminalreporter):
    left = [report for report in terminalreporter.stats.get("skipped", []) if "long" in report.keywords]
    if left and not terminalreporter.config.getoption("long"):
        terminalreporter.write_line(f"Tests left to `tests/run --long`: {len(left)}")
