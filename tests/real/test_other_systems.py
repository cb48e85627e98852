"""A first run on a minimal Debian 11, and with a real Windows program under Wine. See docs/testing.md."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import generated
from fakes.releases import releases
from fakes.web import serving
from support import NO_RELEASES, TESTS, free_port, http

pytestmark = pytest.mark.tools


def given(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set"))


def publish_uv_and_python(folder, url):
    """As uv's own releases hold them: PyPI's uv, and conda-forge's Python."""
    subprocess.run(
        [sys.executable, TESTS.parent / ".ci/conda_env.py", "python", "linux-64", "python 3.12.*"], check=True
    )
    for name, path, inside in (
        ("uv-x86_64-unknown-linux-musl", shutil.which("uv"), "uv-x86_64-unknown-linux-musl/uv"),
        ("python", "python", "python"),
    ):
        with tarfile.open(archive := folder / f"{name}.tar.gz", "w:gz", compresslevel=1) as tar:
            tar.add(path, inside)
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        archive.with_name(f"{archive.name}.sha256").write_text(f"{digest}  {archive.name}")
    python = {
        "name": "cpython", "arch": {"family": "x86_64", "variant": None}, "os": "linux", "libc": "gnu", "major": 3,
        "minor": 12, "patch": 0, "prerelease": "", "url": f"{url}/python.tar.gz", "sha256": digest, "variant": None,
    }  # fmt: skip
    (folder / "pythons.json").write_text(json.dumps({"cpython-3.12.0-linux-x86_64-gnu": python}))


def test_on_a_minimal_debian_11_as_a_user_the_readmes_command_reaches_a_decode():
    root, mirror = given("TEST_DEBIAN_11"), Path("mirror").absolute()
    shutil.rmtree(user := root / "home/newcomer", ignore_errors=True)
    subprocess.run(["git", "clone", "-q", TESTS.parent, user / "pinwright"], check=True)
    subprocess.run(["chown", "-R", "1000:1000", user], check=True)
    for name in ("etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt"):
        shutil.copy(f"/{name}", root / name)
    assert not list(root.glob("usr/lib/*/libgomp*")) and not list(root.glob("usr/lib/python3*/ensurepip"))
    mirror.mkdir()
    with serving(mirror) as url:
        publish_uv_and_python(mirror, url)
        env = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
        env |= {"HOME": "/home/newcomer", "PATH": "/usr/bin:/bin:/usr/sbin", "UV_DOWNLOAD_URL": url}
        env |= {
            "UV_PYTHON_DOWNLOADS_JSON_URL": f"{url}/pythons.json",
            "SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt",
        }
        inside = f"cd ~/pinwright && python3 --version && python3 bootstrap.py setup --yes {NO_RELEASES}"
        script = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && '
        script += 'exec chroot --userspec=1000:1000 "$0" sh -c "$1"'
        done = subprocess.run(
            ["unshare", "-m", "sh", "-c", script, root, inside], env=env, capture_output=True, text=True
        )
    assert "Python 3.9" in done.stdout and "Verdict: passed" in done.stdout, done.stdout + done.stderr


def test_a_real_windows_build_is_set_up_started_updated_and_stopped_under_wine(tmp_path):
    program, python, port = given("TEST_LLAMA_SERVER_EXE"), given("TEST_WINDOWS_PYTHON"), free_port()
    shutil.copy(program, (tree := tmp_path / "tree").mkdir() or tree)
    env = os.environ | {
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
        "PINWRIGHT_HOME": f"Z:{tmp_path}/home",
    }

    # Wine has a Visual C++ runtime of its own, but lacks the key that Microsoft's installer writes.
    key = r"HKLM\SOFTWARE\Microsoft\VisualStudio\14.0\VC\Runtimes\x64"
    subprocess.run(["wine", "reg", "add", key, "/v", "Minor", "/t", "REG_DWORD", "/d", "44", "/f"], env=env, check=True)

    def pinwright(*words):
        # Through a file, because the engine would keep a pipe open, and Python under Wine cannot be given one directly.
        subprocess.run(
            ["wine", "cmd", "/c", python, "-m", "pinwright", *words, "--json", ">", "said.json", "2>", "progress.txt"],
            env=env,
            input=b"",
            timeout=300,
        )
        return json.loads(Path("said.json").read_text())

    with releases("host") as api:
        api.publish(12359, tree, kind="win-cpu-x64")
        options = [api.option, "--set=validation.check_answer=false", "--set=validation.max_slowdown=1"]
        made = pinwright(
            "setup",
            "--yes",
            "--model",
            generated.write_gguf("m.gguf").name,
            "--context",
            "512",
            f"--set=server.port={port}",
            *options,
        )
        assert (made["verdict"], made["engine"]["source"]) == ("passed", "upstream"), made
        try:
            assert pinwright("start", "--detach")["pid"]
            assert http(port, "/completion", {"prompt": "a", "n_predict": 4})["tokens_predicted"] == 4
            api.publish(12360, tree, kind="win-cpu-x64")
            updated = pinwright("setup", "--update", "--restart")
            assert (updated["verdict"], updated["engine"]["version"]) == ("passed", "12360") and http(port, "/health")
        finally:
            stopped = pinwright("stop")
    assert stopped["changed"] and not http(port, "/health")
