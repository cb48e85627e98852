"""`models`, as a user sees it."""

from pathlib import Path

import pytest
from inline_snapshot import snapshot

import generated
from pinwright.store import gguf
from support import faked, linux


def test_the_screen_for_the_list(screen):
    assert screen("models", "--use", "coding", machine=linux(32, 12)) == snapshot("""\
    Model                Quant       Download  Context  Prefill  Decode
    qwen3.8-27b          UD-Q2_K_XL  9.2 GiB   64K      2400     67
  * qwen3.6-35b-a3b-mtp  UD-Q4_K_S   19.9 GiB  64K      2200     37
    qwen3.6-35b-a3b      Q4_K_M      19.0 GiB  64K      2400     40
    ornith-1.5-35b-a3b   Q4_K_S      19.6 GiB  64K      2400     40
    flint                UD-Q3_K_XL  17.2 GiB  64K      2600     52
    qwen3-coder-next     UD-IQ4_NL   36.5 GiB  64K      1000     27
    qwen3-coder-30b-a3b  IQ4_XS      15.5 GiB  64K      2700     27
    gpt-oss-20b          MXFP4       11.3 GiB  64K      5300     38
Speeds are estimates, in tokens/s. --all lists every model and engine.
* is the most capable model that fits and stays quick: about 41 tokens/s, with
64K of context:
  pinwright setup --yes --model best --set model.use=coding
""")


def test_the_screen_for_an_unknown_use(screen):
    assert screen("models", "--use", "games", code=2) == snapshot("""\
Usage: pinwright models [OPTIONS]
Try 'pinwright models --help' for help.

Error: Invalid value for '--use': 'games' is not one of 'chat', 'coding', 'vision', 'embedding'.
""")


@pytest.fixture
def on_disk(cli, tmp_path, monkeypatch):
    """Gives a function that lists the models on disk, and the names of those whose header it read."""
    (tmp_path / "gguf").mkdir()
    generated.write_gguf("gguf/a-Q8_0.gguf")
    generated.write_gguf("gguf/b-Q8_0.gguf")
    read_local = gguf.read_local

    def listed(machine=linux(32)):  # noqa: B008
        read = set()
        monkeypatch.setattr(gguf, "read_local", lambda path: read.add(path.name[0]) or read_local(path))
        rows = cli("models", env=faked(machine, LLAMA_CACHE=str(tmp_path / "gguf")))["models"]
        return [row for row in rows if row["path"]], read & {"a", "b"}

    return listed


def test_a_file_is_read_again_only_when_it_or_the_machine_has_changed(on_disk):
    rows, read = on_disk()
    assert read == {"a", "b"}
    assert on_disk(linux(32, ram_available_gib=20)) == (rows, set())
    Path("gguf/b-Q8_0.gguf").write_bytes(b"damaged")
    changed, read = on_disk()
    assert read == {"b"} and [row["fits"] for row in changed] == [True, False]
    assert on_disk(linux(32, 12))[1] == {"a", "b"}


@pytest.mark.parametrize(
    ("before", "after"), [("{", "["), ('"fits": true', '"fits": false'), ('"schema": 1', '"schema": 99')]
)
def test_a_damaged_cache_is_rebuilt(on_disk, home, before, after):
    rows, _ = on_disk()
    (cache,) = home.glob("cache/listings/*.json")
    cache.write_text(cache.read_text().replace(before, after))
    assert on_disk() == (rows, {"a", "b"})
    assert on_disk() == (rows, set())


def test_prune_frees_the_cache(on_disk, cli, home):
    on_disk()
    assert cli("prune", "--yes")["freed"] == [str(home / "cache/listings")]
