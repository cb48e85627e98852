"""`schema`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_the_start_of_the_schema(screen):
    assert screen("schema").splitlines()[:3] == snapshot(
        ["{", ' "$schema": "https://json-schema.org/draft/2020-12/schema",', ' "$defs": {']
    )
