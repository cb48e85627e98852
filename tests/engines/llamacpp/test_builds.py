"""Upstream's releases, and their faults. The archives here hold a fake; tests/real serves real builds."""

import platform
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import generated
from fakes import installs
from fakes.releases import releases
from machines_table import plan_on
from pinwright.engines.llamacpp.builds import libraries, managed, upstream
from pinwright.engines.llamacpp.builds.releases import Release
from pinwright.errors import Failed
from pinwright.machine.facts import Gpu, Machine
from pinwright.store import web
from pinwright.system.progress import Progress
from support import WINDOWS, faked, gpu, linux, profile_bytes, run

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="Linux archives")


@pytest.fixture
def api():
    with releases("host") as api:
        api.add = lambda build, behaviour="", **more: api.publish(
            build, installs.llama(f"tree{build}", str(build), behaviour).parent, **more
        )
        api.add(12000)
        api.request = [api.option, "--model", generated.write_gguf("m.gguf"), "--set=engine.source=upstream"]
        api.request.append("--set=engine.backend=cpu")
        yield api


@pytest.mark.parametrize("fault", ["digest", "cut", "outside", "link"])
def test_a_bad_archive_changes_nothing(api, home, fault):
    run("setup", "--yes", *api.request)
    Path("link").symlink_to("/etc/passwd")
    before = profile_bytes(home), sorted(home.glob("engines/**/*"))
    more = {"outside": {"../../../../escaped": "m.gguf"}, "link": {"llama-b12100/libllama.so": "link"}}
    asset = api.add(12100, more=more.get(fault))
    if fault == "digest":
        asset["digest"] = "sha256:" + "0" * 64
    if fault == "cut":
        archive = api.folder / asset["name"]
        archive.write_bytes(archive.read_bytes()[:900])
        api.describe(asset)
    assert run("setup", "--update", "--name", "default", code=1).causes[0] == "damaged_download"
    assert (profile_bytes(home), sorted(home.glob("engines/**/*"))) == before and not list(Path().rglob("escaped"))


def test_a_second_profile_made_offline_names_the_network_only_when_asked(api):
    run("setup", "--yes", *api.request)
    offline = ["setup", "--yes", *api.request[1:]]
    assert "cannot be reached" not in run(*offline, "--name", "second", text=True).screen
    assert "cannot be reached" in run(*offline, "--name", "third", "--verbose", text=True).screen
    assert "source_passed_over" in run(*offline, "--name", "fourth").causes


@pytest.mark.parametrize(("version", "is_blamed"), [(">=9000", True), ("11669", False)])
def test_an_update_blames_the_network_only_if_it_could_take_a_newer_build(version, is_blamed):
    plan = plan_on(linux(), **{"engine.version": version})
    intent = replace(plan.intent, request=replace(plan.intent.request, update=True))
    build = managed._explained(intent, plan.build, {"upstream": Failed("no_network", "It cannot be reached.")})
    assert any("newer build" in finding.remedy for finding in build.findings) == is_blamed


def test_a_release_that_is_still_uploading_is_left_for_later(api):
    asset = api.add(12100)
    asset["state"] = "starter"
    assert run("setup", "--yes", *api.request)["engine"]["version"] == "12000"
    asset["state"] = "uploaded"
    assert run("setup", "--yes")["engine"]["version"] == "12000"
    assert run("setup", "--update", "--name", "default")["engine"]["version"] == "12100"


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_named(api):
    api.refusals += [{"Retry-After": "900"}]  # and no stable release says which files to ask for without the API
    assert "rate limit" in run("setup", "--yes", *api.request, code=3).said
    api.refusals += [{"Retry-After": "1"}]
    assert run("setup", "--yes", *api.request)["engine"]["source"] == "upstream"


def test_a_silent_host_is_asked_once(api, monkeypatch):
    monkeypatch.setattr(web, "READ_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"--set=engine.releases_url=http://127.0.0.1:{silent.getsockname()[1]}/releases"
        assert run("setup", "--yes", *api.request, url, code=None).code in (1, 3)
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_slower_newest_is_held_back_and_taken_when_named(api, home):
    run("setup", "--yes", *api.request)
    api.add(12100, "slow")
    before = profile_bytes(home)["engine.json"]
    held = run("setup", "--update", "--name", "default")
    assert profile_bytes(home)["engine.json"] == before
    assert all(words in held.said for words in ("80.0", "5.0", "engine.version=12100"))
    taken = run("setup", "--update", "--name", "default", "--set=engine.version=12100")
    assert taken["engine"]["version"] == "12100" and "slower" in taken.said + " ".join(taken.causes)


@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_a_damaged_build_is_named_and_installed_again(api, home, damage):
    Path("lib").write_text("a library")
    api.add(12100, more={"llama-b12100/libllama.so": "lib"})
    exe = Path(run("setup", "--yes", *api.request)["config"]["exe"])
    exe.write_bytes(exe.read_bytes()[:20]) if damage == "truncated" else exe.with_name("libllama.so").unlink()
    assert "pinwright setup --yes" in run("start", "--detach", code=1).said
    assert run("setup", "--yes")["verdict"] == "passed" and exe.with_name("libllama.so").exists()


def test_prune_keeps_what_a_rollback_needs_and_counts_what_goes(api, home):
    old = Path(run("setup", "--yes", *api.request)["config"]["exe"])
    api.add(12100)
    run("setup", "--update")
    api.add(12200, "crash")
    run("setup", "--update", code=1)
    (unused,) = home.glob("engines/*/12200-*")
    held = sum(path.stat().st_size for path in unused.iterdir())
    assert run("prune", "--dry-run")["freed_bytes"] == held and unused.exists()
    assert run("prune", "--yes")["freed_bytes"] == held and not unused.exists() and old.exists()
    run("rollback")
    assert run("validate")["verdict"] == "passed"


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "as formats 1 and 2 left it"])
def test_a_file_of_the_users_in_a_builds_folder_outlives_repair_and_removal(api, home, listed):
    exe = Path(run("setup", "--yes", *api.request)["config"]["exe"])
    if not listed:
        exe.with_name(".pinwright-owned").write_text("")
    exe.with_name("notes.txt").write_text("mine")
    exe.write_text("damaged")
    assert run("setup", "--yes")["verdict"] == "passed"
    run("remove", "default", "--yes")
    assert {path.read_text() for path in home.glob("engines/**/*") if path.is_file()} == {"mine", "damaged"}


def test_a_damaged_build_stays_until_its_replacement_has_arrived(api, home):
    Path("lib").write_text("a library")
    asset = api.add(12100, more={"llama-b12100/libextra.so": "lib"})
    exe = Path(run("setup", "--yes", *api.request)["config"]["exe"])
    exe.with_name("libextra.so").unlink()
    before = sorted(home.glob("engines/**/*"))
    (api.folder / asset["name"]).unlink()
    run("setup", "--yes", code=1)
    assert sorted(home.glob("engines/**/*")) == before and exe.exists()


def test_the_stable_release_is_taken_unless_a_build_is_named(api):
    api.add(12100, prerelease=True)
    api.declare_stable("0.9.0", 12100)
    api.add(12200, prerelease=True)
    assert run("setup", "--yes", *api.request)["engine"]["version"] == "12100"
    assert not run("setup", "--update")["changed"]
    assert run("setup", "--update", "--set=engine.version=>=12150")["engine"]["version"] == "12200"


def test_with_the_rate_limit_used_up_the_files_are_found_without_the_api(api):
    api.declare_stable("0.9.0", 12000)
    api.refusals += [{"Retry-After": "900"}] * 20
    made = run("setup", "--yes", *api.request)
    assert (made["verdict"], made["engine"]["version"]) == ("passed", "12000") and "no_digest" in made.causes


def test_a_download_that_is_cut_twice_completes_in_one_command(api):
    api.cuts = 2
    assert run("setup", "--yes", *api.request)["verdict"] == "passed"
    first, second, third = (start for _, start in api.downloaded)
    assert 0 == first < second < third


@pytest.mark.parametrize(
    ("capability", "facts", "toolkit"),
    [("8.9", {}, "13.5"), ("12.0", {}, "13.5"), ("7.5", {}, "12.8"), ("8.0", {"driver": "595.1"}, "12.8"),
     ("9.0", {"cuda": "13.4"}, "12.8"), ("9.0", {"cuda": "13.5"}, "13.5"), ("6.1", {"cuda": "13.5"}, "12.8")],
)  # fmt: skip
def test_an_archive_has_machine_code_for_the_gpu_or_ptx_that_the_driver_compiles(capability, facts, toolkit):
    names = [f"{start}llama-b1-bin-ubuntu-cuda-{v}-x64.tar.gz" for v in ("12.8", "13.5") for start in ("", "cudart-")]
    release = Release(tag_name="b1", assets=[{"name": name, "size": 1, "browser_download_url": ""} for name in names])
    machine = Machine.model_validate(linux(64, gpus=[gpu(24, capability)], **facts))
    assert [toolkit in asset.name for asset in upstream.assets_for(machine, "cuda", release)] == [True, True]


def test_an_archive_that_the_driver_cannot_run_gives_way_to_the_next(api):
    for toolkit, behaviour in (("13.5", "new-ptx"), ("12.8", "")):
        api.publish(12100, installs.llama(toolkit, "12100", behaviour).parent, kind=f"ubuntu-cuda-{toolkit}-x64")
    on_gpu = faked(linux(64, 24), {})
    made = run("setup", "--yes", *api.request, "--set=engine.backend=cuda", "--context", 256, env=on_gpu)
    assert made["verdict"] == "passed" and "cuda12" in made["config"]["exe"] and "driver_too_old" in made.causes
    assert not run("setup", "--yes", env=on_gpu)["changed"]


def test_a_library_that_cannot_be_supplied_stops_the_install_before_the_download(api, monkeypatch):
    def offline(*_):
        raise Failed("no_network", "Cannot reach conda-forge.")

    monkeypatch.setattr(libraries, "missing", lambda machine: [libraries.OPENMP])
    monkeypatch.setattr(libraries.conda, "install", offline)
    stopped = run("setup", "--yes", *api.request, code=3)
    assert "install libgomp" in stopped.said and not api.downloaded


@pytest.mark.real
@pytest.mark.slow
def test_missing_libraries_are_put_beside_the_program(api, monkeypatch):
    monkeypatch.setattr(libraries, "missing", lambda machine: [libraries.OPENMP, libraries.OPENSSL])
    folder = Path(run("setup", "--yes", *api.request)["config"]["exe"]).parent
    for name in ("libgomp.so.1", "libssl.so.3", "libcrypto.so.3"):
        assert (folder / name).read_bytes()[:4] == b"\x7fELF"


@pytest.mark.real
@pytest.mark.slow
def test_the_visual_cpp_runtime_is_put_beside_the_program(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "missing", lambda machine: [libraries.VISUAL_CPP])
    libraries.supply(Machine.model_validate(WINDOWS), tmp_path, Progress())
    for name in ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll"):
        assert (tmp_path / name).read_bytes()[:2] == b"MZ"


def test_a_fallback_to_an_older_build_is_a_warning(cli):
    first = cli("plan", machine=linux(64, distribution="debian", glibc="2.31"))["findings"][0]
    assert first["severity"] == "warning" and "older build" in first["message"] and "glibc" in first["message"]


def test_an_integrated_gpu_does_not_outrank_a_discrete_one():
    options = [f"--set=engine.path={installs.llama('bin', '11669', 'two-gpus')}", "--set=engine.backend=vulkan"]
    assert "--device Vulkan1 " in run("plan", *options).flags
    assert Gpu(name="Intel(R) Graphics (ARL)", vram_gib=47).shares_ram
    assert not Gpu(name="Intel(R) Graphics (BMG G31)", vram_gib=16).shares_ram


def test_an_amd_gpu_under_wsl_is_not_told_to_use_cuda(cli):
    said = cli("plan", machine=linux(32, wsl=2, unknown={"gpus": "unknown, because /dev/dxg exists"})).said
    assert "on Windows itself" in said and "backend=cuda" not in said
