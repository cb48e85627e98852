"""server.keep_cache is Strata's own cache on disk."""

import pytest

from fakes.strata import upstream as strata
from support import WSL, faked, free_port, posix, run

CODING = ["--engine", "strata", "--set=model.use=coding", "--model", "qwen:IQ2_XS"]


@pytest.mark.parametrize(("version", "is_kept"), [("0.1.62", False), ("0.1.69", True)])
def test_its_flags_are_gated(cli, version, is_kept):
    plan = cli("plan", *CODING, f"--set=engine.version={version}", machine=WSL)
    assert ("--conversation-spill-persist" in plan["args"]) == is_kept


@posix
def test_its_folder_is_private_counted_and_deleted_with_the_setting(home):
    def on_wsl(*words):
        return run(*words, env=faked(WSL, {}))

    root = strata.checkout("s/Strata")
    strata.publish("s/upstream", "0.2.23")
    settings = [f"engine.path={root}", "engine.run_upstream_setup=true", f"server.port={free_port()}"]
    on_wsl("setup", "--yes", *CODING, *(f"--set={each}" for each in settings))
    folder = home / "prompt-cache/default"
    assert f"--conversation-spill-dir {folder} " in on_wsl("setup", "--update").flags
    on_wsl("start", "--detach")
    on_wsl("stop")
    assert not folder.stat().st_mode & 0o077
    (folder / "fp-0123456789abcdef").mkdir()
    (folder / "fp-0123456789abcdef/session").write_text("a conversation")
    assert on_wsl("status", "default")["cache_bytes"] == len("a conversation")
    assert "spill" not in on_wsl("setup", "--yes", "--set=server.keep_cache=off").flags
    assert not folder.exists()
