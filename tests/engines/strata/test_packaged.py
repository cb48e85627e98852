"""A packaged install of the fake for upstream: its setup, its active server, its components, and exports."""

import json
import shutil
from pathlib import Path

import pytest

from fakes import installs
from fakes.strata import upstream as strata
from pinwright.engines.strata.packages import Requirements
from pinwright.machine.facts import Machine
from support import WSL, faked, free_port, http, linux, posix, run, started

pytestmark = posix


def on_wsl(*words, code=0, **variables):
    return run(*words, env=faked(WSL, {}, **variables), code=code)


def test_its_setup_is_told_that_it_is_packaged(packaged):
    root, request = packaged.parents[1], ["setup", "--yes", "--engine", "strata", "--model", "qwen:IQ2_XS"]
    assert f"STRATA_CONTROL_INSTALL=1 STRATA_INSTALL_DIR={root}/install " in on_wsl(*request, code=3).said
    assert on_wsl(*request, "--set=engine.run_upstream_setup=true")["config"]["exe"] == "component:strata-engine"
    assert (root / "install/strata-iq2_xs.json").exists() and not list(root.glob("terminal/*/strata-*"))


def test_the_server_that_strata_update_made_active_is_the_one_that_runs(home, packaged, feed):
    root, port = packaged.parents[1], free_port()
    on_wsl("adopt", packaged, "--set", f"server.port={port}")
    feed.publish(feed.package("0.1.80", min_runtime="0.1.75"))
    assert "Run strata update" in on_wsl("setup", "--update").said
    strata.server(root / "components/control/0.1.81", "0.1.81")
    (root / "components/control/active.json").write_text(json.dumps({"folder": "0.1.81"}))
    assert on_wsl("setup", "--update")["engine"]["version"] == "0.1.80"
    with started(home, port, env=faked(WSL, {})):
        assert http(port, "/v1/status") == {"engine": "0.1.80", "server": "0.1.81"}


def test_the_component_is_the_newest_that_is_usable(home, packaged, feed):
    engines, port = packaged.parents[1] / "components/engine", free_port()
    strata.component(engines / "0.1.70-windows", "0.1.70", feed, platform="windows-x86_64")
    strata.component(engines / "0.1.71-hip", "0.1.71", feed, backend="hip")
    strata.component(engines / "0.1.72-new-driver", "0.1.72", feed, min_driver={"nvidia": "610.1"})
    (strata.component(engines / "0.1.73-damaged", "0.1.73", feed) / "lib/libcublas.so").write_text("other")
    strata.component(engines / "0.1.74-local", "0.1.74")
    strata.component(engines / "mi50-0.1.9", "0.1.63", feed)
    on_wsl("adopt", packaged, "--set", f"server.port={port}")
    for pinned, version in ((None, "0.1.63"), ("0.1.72-new-driver", "0.1.63"), ("0.1.74-local", "0.1.74")):
        installs.script(engines.parent / ".updates/state.json", json.dumps({"engine": {"pinned": pinned}}))
        assert on_wsl("plan")["engine"]["version"] == version
        with started(home, port, env=faked(WSL, {})):
            assert http(port, "/v1/status")["engine"] == version


@pytest.mark.parametrize(
    ("name", "archs", "suits"),
    [
        ("AMD Radeon RX 6800 XT", ["gfx1030", "gfx1031"], True),
        ("AMD Radeon RX 6600", ["gfx1030"], False),
        ("AMD Radeon RX 7800 XT", "gfx1100;gfx1101;gfx1151", True),
        ("AMD Radeon 8060S Graphics", ["gfx115X"], True),
        ("AMD Radeon RX 9060 XT", ["gfx1201"], False),
    ],
)
def test_an_amd_package_is_chosen_by_its_targets_whatever_its_variant(name, archs, suits):
    machine = Machine.model_validate(linux(64, gpus=[{"name": name, "vram_gib": 16}], driver=None))
    package = Requirements(backend="hip", variant="rdna3", archs=archs)
    assert (package.obstacle(machine, "hip", None, None) is None) == suits


def test_an_export_carries_the_engine_from_the_feed_and_names_the_rest(home, packaged, feed):
    feed.publish(feed.package("0.1.69"))
    on_wsl("setup", "--yes", "--engine=strata", "--set=engine.source=upstream", "--set=memory.kv_resident=49152")
    assert "qwen:IQ3_S" in on_wsl("export", "default", "out", "--with-files").said
    assert str(Path.cwd()) not in Path("out/pinwright.toml").read_text()
    shutil.rmtree(home)
    made = on_wsl("setup", "--from", "out/pinwright.toml", STRATA_UPDATE_FEED="http://127.0.0.1:9/feed")
    assert (made["verdict"], made["engine"]["version"]) == ("passed", "0.1.69") and "--kv-resident 49152" in made.flags
