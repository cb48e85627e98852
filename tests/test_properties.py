"""Seeded properties of the merge and of the parsers. `--hypothesis-profile fuzz` runs them at length."""

import contextlib
import io
import shlex
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from hypothesis import assume, example, given
from hypothesis import strategies as st

import generated
from pinwright.adopt import launch_files
from pinwright.config.flags import Flags
from pinwright.config.lint import lint
from pinwright.config.migrate import migrate
from pinwright.engines import registry
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import shape
from pinwright.engines.llamacpp.memory import formula
from pinwright.errors import BadInput
from pinwright.explain import scan
from pinwright.explain.causes import Case
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.planning.intent import with_parked
from pinwright.planning.reconcile import reconcile
from pinwright.profiles.record import State
from pinwright.request.request import Request
from pinwright.request.settings import Settings
from pinwright.store import gguf
from support import WSL

MACHINE = Machine.model_validate(WSL)
STRATA, LLAMA = registry.get("strata"), registry.get("llama.cpp")
NAMES = st.sampled_from(["--spec", "--kv-resident", "--prefill-pipe", "--max-context", "--pool-workers", "--fork-flag"])
VALUES = st.sampled_from(["1", "2", "3"])
STEPS = st.lists(
    st.tuples(
        st.dictionaries(NAMES, VALUES),
        st.sampled_from(["0.1.44", "0.1.45"]),
        st.dictionaries(NAMES, st.none() | st.just("mine"), max_size=2),
    ),
    min_size=1,
    max_size=6,
)


def update(state, disk, recommended, version):
    build = Build(engine="strata", version=version, backend="cuda", source="", why="", root=Path(), exe="", ready=True)
    whole = with_parked(disk, state.parked, STRATA.template) if disk else {}
    intent = replace(observe.as_it_stands(MACHINE, Request(), state, disk), config=whole)
    new = {"exe": "strata", "args": [word for pair in recommended.items() for word in pair], "env": {}}
    result = reconcile(Facts(intent, Settings(), build, Model("m", Path(), None), {}), new)
    return result.state, result.config


@given(STEPS)
def test_no_edit_is_lost_nothing_is_doubled_and_a_second_update_is_idle(steps):
    state, disk, mine = State(engine="strata"), {}, {}
    for recommended, version, edits in steps:
        state, disk = update(state, disk, recommended, version)
        assert update(state, disk, recommended, version) == (state, disk)
        flags, whole = (
            Flags.parse(config["args"], STRATA.template)
            for config in (disk, with_parked(disk, state.parked, STRATA.template))
        )
        assert max(Counter(flag.name for flag in whole).values(), default=1) == 1
        assert {name: whole.get(name) or None for name in mine} == mine
        assert version == "0.1.45" or "--kv-resident" not in flags
        assert all(
            flags.get(name) == value for name, value in recommended.items() if name not in mine and version == "0.1.45"
        )
        for name, value in edits.items():
            if value or name in flags:
                generated_once = name in Flags.parse(state.generated.get("args", []), STRATA.template)
                flags = flags.without({name}).overlaid(Flags.parse([name, value] if value else [], STRATA.template))
                mine[name] = value
                if not value and not generated_once:
                    del mine[name]  # taking back one's own addition is no deletion
        disk = disk | {"args": flags.words}


WORDS = st.lists(
    st.sampled_from([*list(LLAMA.template.forms)[:90], "on", "-1", "a:b", "{0}", "--x=", " -c", ""])
    | st.text(max_size=5),
    max_size=10,
)


@given(WORDS, st.sampled_from(["5649", "7880", "12359"]))
def test_any_list_of_words_is_kept_whole_and_can_be_judged(words, version):
    flags = Flags.parse(words, LLAMA.template)
    assert flags.words == words
    migrated = migrate(flags.folded(), version)[0]
    assert all(finding.message for finding in lint(migrated, version))
    assert migrate(migrated, version)[0].words == migrated.words


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0“”„‘’–—"), max_size=8), max_size=5),
    st.sampled_from([" ", " \\\n  ", "\t"]),
)
@example(["Run:\n$ ls", "a \\ \nb"], " ")
def test_a_quoted_command_line_reads_back(args, gap):
    assume(args[-1:] != ["=="])  # the grammar takes that for an unfinished comparison, so the file is refused
    text = "#!/bin/sh\n" + gap.join(["llama-server", *map(shlex.quote, args)])
    assert launch_files.read(text, Path("f"))[0].config["args"] == args


@given(
    st.lists(
        st.sampled_from(["llama-server", "x.exe", "cd", "export", "A=", *" \n\\'\"$%`^#;&|<>()"]) | st.text(max_size=3)
    ).map("".join)
)
def test_any_script_is_read_or_refused(text):
    with contextlib.suppress(BadInput):
        assert "llama-server" in launch_files.read(text, Path("f"))[0].config["exe"].lower()


@cache
def model_bytes():
    with tempfile.TemporaryDirectory() as folder:
        return generated.write_gguf(Path(folder, "m.gguf"), "qwen35", layers=4, vocabulary=260).read_bytes()


@given(
    st.lists(
        st.tuples(st.integers(0, 1100) | st.integers(6500, 10000), st.sampled_from([0, 1, 8, 9, 127, 255])), max_size=4
    ),
    st.none() | st.integers(0, 12000),
)
def test_a_damaged_header_is_read_or_refused(damage, cut):
    data = bytearray(model_bytes()[:12000])
    for at, byte in damage:
        data[at] = byte
    with contextlib.suppress(BadInput):
        header = gguf.read_header(
            lambda start, count: bytes(data[:cut][start : start + count]), len(model_bytes()), "m"
        )
        assert formula.buffers(shape.from_header(header, "m"), formula.Layout(4096))[0].total >= 0


@given(
    st.lists(
        st.sampled_from(
            [
                b"cudaHostRegister failed",
                b"out of memory",
                b" 9.9 GiB",
                b"\n",
                b"\r",
                b"\x1b[1m",
                b"Killed",
                b"{engine}",
            ]
        )
        | st.binary(max_size=6)
    )
)
def test_any_log_can_be_explained(pieces):
    findings = Case(MACHINE, scan.scan(scan.blocks(io.BytesIO(b"".join(pieces))))).causes()
    assert all("{" not in finding.remedy for finding in findings)
    assert findings or not any(piece == b"out of memory" for piece in pieces)
