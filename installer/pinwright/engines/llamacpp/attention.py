"""Chooses whether a profile on the CPU uses flash attention. attention.toml has the rule's figures."""

from dataclasses import replace

from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import ATTENTION
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.ceilings import ram_reserve
from pinwright.request.settings import Choices


def cpu_flags(facts: Facts, choices: Choices, shape: Shape, layout: formula.Layout) -> list[str]:
    """Returns the flag that turns it off, where that pays."""
    machine = facts.machine
    width = max(layer.keys for layer in shape.layers)
    pays = (
        (facts.settings["model.use"] or "chat") in ATTENTION.uses
        and machine.arch in ATTENTION.cpus
        and width >= ATTENTION.least_kv_width
        and width * ATTENTION.most_heads_per_kv_head >= shape.heads * shape.head_size
        and not (facts.model.embeds or "projector" in facts.model.sidecars)  # these are mostly prefill
    )
    # A quantised KV cache needs it, and without it the compute buffer grows with the context.
    host = formula.buffers(shape, replace(layout, flash=False))[0]
    is_possible = layout.v_type == "f16" and host.total <= machine.usable_ram - ram_reserve(machine)
    is_on = facts.build.version and facts.gates().has("flash-by-default")
    if not (pays and is_possible and is_on) or "--flash-attn" in facts.intent.fixed:
        return []
    why = "on a CPU this model's shape decodes faster without it, and prefills slower"
    return ["--flash-attn", choices.choose_flag("--flash-attn", "off", why)]
