"""The catalogue says what the repositories hold, so that a plan needs no network and still agrees with setup."""

import pytest

from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.models import file_names, quants
from pinwright.engines.llamacpp.shape import from_entry
from pinwright.store.hub_files import HubFile

MACHINE = {"os": "linux", "ram_gib": 64, "cpu": {"cores": 8}, "gpus": [{"name": "RTX 5090", "vram_gib": 32}]}
EACH_MODEL = pytest.mark.parametrize("entry", CATALOGUE.models, ids=lambda entry: entry.id)


@EACH_MODEL
def test_an_entry_is_consistent(entry):
    assert not entry.sizes_gb.keys() & entry.computed_gb.keys()
    assert (entry.score > 0) == (entry.uses != ["embedding"])
    assert bool(entry.projector_gb) == ("vision" in entry.uses)
    assert all(layer.dense > 0 for layer in from_entry(entry).layers)
    assert all(1.5 < 8 * size / entry.parameters < 16.2 for size in entry.sizes.values())


@EACH_MODEL
def test_a_plan_chooses_among_the_quants_that_setup_would_find(entry):
    listing = [HubFile(name=f"m-{tag}.gguf", size=size) for tag, size in entry.sizes.items()]
    found = file_names.sizes_by_quant(listing, f"m-{entry.quant}.gguf")
    assert quants.estimated_sizes(entry) == ({entry.quant: found[entry.quant]} if entry.single_quant else found)


@pytest.mark.parametrize(
    ("asked", "remedy"),
    [
        ("gpt-oss-20b:Q4_K_M", "The nearest that it has: MXFP4."),
        ("qwen3.6-35b-a3b:IQ4_XS", "Q4_K_M, Q8_0. Another edition has it: qwen3.6-35b-a3b-mtp:UD-IQ4_XS."),
        ("muse-glimmer-30b:q4_k_m", "The nearest that it has: UD-Q4_K_XL, "),
    ],
)
def test_a_quant_that_does_not_exist_is_refused_with_the_nearest(cli, asked, remedy):
    (error,) = cli("plan", "--model", asked, machine=MACHINE, code=2)["findings"]
    assert error["cause"] == "unknown_model"
    assert remedy in error["remedy"]


@pytest.mark.parametrize(("asked", "tag"), [("UD-Q6_K_M", "UD-Q6_K_M"), ("q8_k_xl", "UD-Q8_K_XL"), ("Q4_0", "Q4_0")])
def test_every_quant_that_exists_can_be_named(cli, asked, tag):
    assert cli("plan", "--model", f"qwen3.8-27b:{asked}", machine=MACHINE)["model"]["quant"] == tag


@pytest.mark.parametrize(
    ("repo", "original"),
    [
        ("ggml-org/Qwen3.8-27B-GGUF:Q4_K_M", "qwen3.8-27b"),
        ("unsloth/Qwen3.8-27B-GGUF:Qwen3.8-27B-Q8_0.gguf", "qwen3.8-27b"),
        ("bartowski/Qwen_Qwen3.5-9B-GGUF", "qwen3.5-9b"),
        ("mradermacher/Qwen3.6-35B-A3B-i1-GGUF", "qwen3.6-35b-a3b"),
        ("google/gemma-4-26B-A4B-it-qat-q4_0-gguf", "gemma-4-26b-a4b"),
        ("someone/Qwen3.8-27B-Uncensored-GGUF", None),
        ("someone/Swift-Qwen3.8-27B-GGUF", None),
        ("models/Qwen3.8-27B.gguf", None),
    ],
)
def test_another_publishers_copy_keeps_the_makers_sampling_values(repo, original):
    flags = CATALOGUE.sampling_flags(repo, "coding")
    assert flags == (CATALOGUE.sampling_flags(original, "coding") if original else [])
    assert ("--temp" in flags) == bool(original)


def test_gemmas_global_layers_have_fewer_and_wider_heads():
    layers = from_entry(CATALOGUE.entry("gemma-4-12b")).layers
    assert {(layer.windowed, layer.keys) for layer in layers} == {(True, 8 * 256), (False, 512)}
