"""A signed feed, and a packaged install whose engines came from it."""

from pathlib import Path

import pytest

from fakes.strata import upstream as strata
from fakes.web import serving


@pytest.fixture
def feed(monkeypatch):
    made = strata.Feed("feed")
    with serving(Path("feed").resolve()) as url:
        monkeypatch.setenv("STRATA_UPDATE_FEED", f"{url}/strata-feed.json")
        monkeypatch.setenv("STRATA_UPDATE_TRUSTED_KEYS", str(Path("feed/keys.json").resolve()))
        yield made


@pytest.fixture
def packaged(monkeypatch, feed):
    monkeypatch.delenv("STRATA_COMPONENTS_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("share").resolve()))
    return strata.packaged("share/strata", feed, ("0.1.52", "0.1.62"))
