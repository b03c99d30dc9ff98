import contextlib

import pytest

from dashboard.sites import Callback, Owner, Site
from harness import Broker

KINDS = ["plain", *(pytest.param(kind, marks=pytest.mark.long) for kind in ["replicas", "slow"])]


@pytest.fixture(scope="module", params=KINDS)
def site(binaries, request):
    """Shared by a module's tests, which each make their own users."""
    with Broker(binaries) as broker:
        yield Site(broker, request.param)


@pytest.fixture
def page(chromium):
    # A zone far from UTC, so that a time which is shown in it stands out.
    chromium.fresh({"ignoreHTTPSErrors": True, "timezoneId": "Asia/Tokyo"})
    yield chromium
    assert chromium.complaints() == []


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def owner(stack, site, page):
    """An admin with a running device, signed in on `page`."""
    owner = Owner(stack, site, "--admin")
    site.sign_in(page, owner.name)
    return owner


@pytest.fixture
def callback():
    with Callback() as callback:
        yield callback
