import contextlib
import os
from pathlib import Path

import pytest

from dashboard.sites import Callback, Owner, Site
from harness import Broker
from harness.environment import installed

KINDS = ["plain", *(pytest.param(kind, marks=pytest.mark.long) for kind in ["replicas", "slow"])]
LOOKS = [(1200, 800, "light"), (320, 640, "dark")]
# These add no new colours or layout, so they are only for the pictures.
OTHER_LOOKS = [(1200, 800, "dark"), (320, 640, "light")]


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


@pytest.fixture(scope="module")
def axe():
    return installed("install_on_demand dashboard/axe") / "node_modules/axe-core/axe.min.js"


@pytest.fixture
def inspect(page, axe):
    """Checks the open page in each look, and fails the test at its end for all that was found."""
    pictures, faults = os.environ.get("BROKER_TEST_SCREENSHOTS"), []

    def inspect(name):
        for width, height, scheme in LOOKS + (OTHER_LOOKS if pictures else []):
            page.look(width, height, scheme)
            found = page.axe(axe) + ["it overflows"] * page.overflows()
            faults.extend(f"{name}, {width} px, {scheme}: {fault}" for fault in found)
            if pictures:
                page.shoot(Path(pictures, f"{name}-{width}-{scheme}.png"))

    yield inspect
    assert not faults, "\n".join(faults)
