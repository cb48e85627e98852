"""`models`, as a user sees it."""

from pathlib import Path

import pytest
from inline_snapshot import snapshot

import generated
from pinwright.store import gguf
from support import faked, linux


def test_the_screen_for_the_list(screen):
    assert screen("models", "--use", "coding", machine=linux(32, 12)) == snapshot("""\
    Model                Score  Quant       Download  Context  Prefill  Decode
    qwen3.8-27b          52     UD-Q2_K_XL  9.2 GiB   64K      1500     57
  * qwen3.6-35b-a3b      32     Q4_K_M      19.0 GiB  64K      2200     54
    qwen3.6-35b-a3b-mtp  32     UD-Q4_K_S   19.9 GiB  64K      2100     51
    ornith-1.5-35b-a3b   31     IQ4_NL      18.9 GiB  64K      2400     58
    qwen3.5-9b           22     UD-Q5_K_XL  6.3 GiB   64K      5200     100
    qwen3.5-9b-mtp       22     Q6_K        7.2 GiB   64K      5100     160
    qwen3-coder-next     21     UD-Q3_K_M   33.5 GiB  64K      1100     40
    qwen3.5-4b           20     Q6_K        3.3 GiB   64K      8700     150
Score is capability. Speeds are estimates, in tokens/s. --all lists every model
and engine.
* is the best here, with 64K of context: it beats ornith-1.5-35b-a3b because it
is more capable (score 32.1 against 31):
  pinwright setup --yes --model best --set model.use=coding --machine machine.json
""")


def test_the_screen_for_an_unknown_use(screen):
    assert screen("models", "--use", "games", code=2) == snapshot("""\
Usage: pinwright models [OPTIONS]
Try 'pinwright models --help' for help.

Error: Invalid value for '--use': 'games' is not one of 'chat', 'coding',
'vision', 'embedding'.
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
