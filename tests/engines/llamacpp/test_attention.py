"""When a profile on the CPU turns flash attention off."""

import gguf
import numpy as np
import pytest

from pinwright.engines.llamacpp import attention
from support import linux

OFF = "--flash-attn off"


def model(heads=32, kv_heads=32):
    """A header with the attention of SmolLM2-1.7B, by default."""
    writer = gguf.GGUFWriter("m.gguf", "llama")
    keys = {"block_count": 24, "context_length": 8192, "embedding_length": 64 * heads}
    for key, value in (keys | {"attention.head_count": heads, "attention.head_count_kv": kv_heads}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_tensor("token_embd.weight", np.zeros((8, 64 * heads), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "m.gguf"


@pytest.mark.parametrize(
    ("heads", "kv_heads", "is_off"), [(32, 32, True), (64, 32, False), (32, 8, False), (8, 8, False)]
)
def test_it_is_off_only_for_a_wide_cache_that_heads_do_not_share(cli, heads, kv_heads, is_off):
    assert (OFF in cli("plan", "--model", model(heads, kv_heads), machine=linux(32)).flags) == is_off


@pytest.mark.parametrize(
    "setting",
    [
        "model.use=coding",
        "memory.kv_type=q8_0",
        "extra.args=--flash-attn on",
        "extra.args=--cache-type-v q8_0",
        "engine.version=6191",  # there it is off by default, and the flag takes no value
    ],
)
def test_it_is_left_alone_for(cli, setting):
    assert OFF not in cli("plan", "--model", model(), f"--set={setting}", machine=linux(32)).flags


@pytest.mark.parametrize("machine", [linux(32, 24), linux(32, arch="aarch64")])
def test_it_is_left_alone_on_a_gpu_and_on_a_cpu_that_was_not_measured(cli, machine):
    assert OFF not in cli("plan", "--model", model(), machine=machine).flags


def test_an_existing_profile_gets_it_only_by_an_update(cli, monkeypatch):
    with monkeypatch.context() as before_the_rule:
        before_the_rule.setattr(attention, "ATTENTION", attention.ATTENTION.model_copy(update={"uses": []}))
        cli("setup", "--yes", "--model", model(), machine=linux(32))
    assert OFF not in cli("setup", "--yes", machine=linux(32)).flags
    assert OFF in cli("setup", "--update", "--name", "default", machine=linux(32)).flags
