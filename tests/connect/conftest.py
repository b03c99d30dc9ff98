import pytest

from connect.peers import Bridge, Server


@pytest.fixture
def serve(broker):
    return lambda route, **options: broker.enter_context(Server(route, **options))


@pytest.fixture
def tabs(broker):
    """Returns the pages that the browser has been started on. The browser also talks on its stdout."""
    browser, opened = broker.top / "my browser", broker.top / "tabs"
    opened.touch()
    browser.write_text(f'#!/bin/sh\necho Opening\n[ $# = 1 ] && printf "%s\\n" "$1" >>{opened}\n')
    browser.chmod(0o755)
    broker.env["BROWSER"] = str(browser)
    return lambda: opened.read_text().splitlines()


@pytest.fixture
def connect(broker, tabs):
    return lambda *args, **options: Bridge(broker, *args, **options)
