"""Layers, and files as people really save and type them."""

import json
from pathlib import Path

import pytest

from pinwright.cli import main
from support import TESTS, WSL, linux, profile_bytes, run

CLEAN = (
    '# mine\n[engine]\nname = "strata"\nversion = "0.1.45"\n[model]\ncontext = 131072\n[memory]\nkv_streaming = "on"\n'
)


def write(text, name="r.toml"):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def test_each_layer_beats_the_one_below(cli, home, monkeypatch):
    def port(*args):
        setting = cli("plan", *args, machine=linux())["settings"]["server.port"]
        return setting["value"], setting["layer"]

    assert port() == (8080, "default")
    files = {"system": "system.toml", "user": home / "config.toml", "profile": home / "profiles/default/pinwright.toml"}
    for number, (layer, path) in enumerate(files.items(), 1):
        write(f"server.port = {number}", path)
        assert port() == (number, layer)
    given = ["--from", write("server.port = 4", "a.toml"), "--from", write("server.port = 5", "b.toml")]
    assert port(*given) == (5, "from")
    monkeypatch.setenv("PINWRIGHT_SERVER__PORT", "6")
    assert (port(*given), port(*given, "--set", "server.port=7")) == ((6, "env"), (7, "flag"))


def test_auto_undoes_the_layers_below(cli):
    words = [f"--set={key}=auto" for key in ("server.port", "memory.kv_resident", "model.context", "engine.path")]
    given = write('server.port = 1\nmodel.context = 9\nengine = { name = "strata", path = "/x" }\nextra.env.A = "auto"')
    result = cli("plan", "--from", given, *words, machine=WSL)
    assert result["config"] == cli("plan", "--engine", "strata", machine=WSL)["config"] | {"env": {"A": "********"}}


def test_what_is_saved(cli, home, monkeypatch):
    toml = Path(write("# my note\r\n[Server]\r\nPort = 1 # why\r\n", home / "profiles/default/pinwright.toml"))
    cli("setup", "--from", write('server.port = 2\nmodel.context = "2K"'), machine=linux())
    monkeypatch.setenv("PINWRIGHT_MEMORY__KV_TYPE", "q4_0")
    assert "--port 3 --ctx-size 2048" in cli("setup", "--yes", "--set", "server.port=3", machine=linux()).flags
    monkeypatch.delenv("PINWRIGHT_MEMORY__KV_TYPE")
    assert toml.read_bytes() == b"# my note\r\n[Server]\r\nPort = 3 # why\r\n"
    flags = cli("setup", "--yes", machine=linux()).flags
    assert "--port 3 --ctx-size 2048" in flags and "q4_0" not in flags
    assert "--port 9 --ctx-size 8192" in cli("setup", "--from", write("server.port = 9"), machine=linux()).flags
    before = profile_bytes(home)
    assert not cli("setup", "--from", "r.toml", machine=linux())["changed"] and profile_bytes(home) == before


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("131072", '"128k"'),
        CLEAN.replace("131072", '"131072"'),
        CLEAN.replace("131072", '" 131,072 "'),
        CLEAN.replace("strata", " Strata"),
        CLEAN.replace('"on"', "true"),
        CLEAN.replace('"on"', '"ON"'),
        CLEAN.replace("[model]\ncontext", "[Model]\nContext"),
        CLEAN.replace("kv_streaming", "kv-streaming"),
        CLEAN.replace('"0.1', '"v0.1'),
    ],
)
def test_variants_give_the_same_plan(cli, text):
    assert (
        cli("plan", "--from", write(text), machine=WSL)["args"]
        == cli("plan", "--from", write(CLEAN), machine=WSL)["args"]
    )


@pytest.mark.parametrize("version", ["9222", '"b9222"', '">=9000,<9223"'])
def test_version_spellings(cli, version):
    assert cli("plan", "--from", write(f"engine.version = {version}"), machine=linux())["engine"]["version"] == "9222"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        ("engine.name = “strata”", "curly"),
        ('engine.path = "C:\\Users\\me"', "backslash"),
        ('engine.path = "D:\\tools\\new"', "backslash"),
        ("model.context = 128K", "line 1"),
        ("[model]\ncontxt = 1", "Did you mean model.context"),
        ("port = 1", "Did you mean server.port"),
        ("schema = 2", "schema 2"),
        ("server.port = true", "server.port"),
        ('engine.name = "stratta"', "Did you mean strata"),
        ("engine = 1", "table"),
        ("a = " + "[" * 5000, "nested"),
        ("a." * 50000 + "b = 1", "nested"),
        ("#" * 2_000_000, "limit"),
        (" " * 900_000 + "x = {" + "a." * 50000 + "b = 1}", "nested"),
        (f"extra.args = {['-a'] * 2001}", "2000"),
        ('name = "../x"', "cannot name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(cli, text, words, home):
    result = cli("setup", "--from", write(text), code=2)
    assert words in result.said and "r.toml" in result.said and not home.exists()


def test_all_mistakes_come_at_once(cli):
    said = cli(
        "setup", "--from", write('[server]\nport = 99999\nhots = 1\n[memory]\nkv_streaming = "maybe"'), code=2
    ).said
    assert all(key in said for key in ("server.port", "server.hots", "memory.kv_streaming"))


@pytest.mark.parametrize("name", ["..", "a/b", "a\\b", "/etc", "", "-x", "NUL", "C:x", "a\nb", "x" * 300])
def test_a_name_cannot_leave_its_folder(cli, name, home):
    cli("setup", "--yes", f"--name={name}", machine=linux(), code=2)
    assert cli("remove", f"--name={name}", "--yes", code=2).causes == ["bad_name"]
    assert not home.exists()


def test_machine_file_as_typed(cli):
    typed = {
        "OS": " Linux ",
        "ram_gib": "64",
        "wsl": "2",
        "driver": 591.86,
        "gpus": [{"name": "RTX", "vram_gib": 24, "compute_capability": 8.9}],
    }
    found = cli("detect", "--machine", write("\ufeff" + json.dumps(typed, indent=1).replace("\n", "\r\n"), "m.json"))
    assert (found["os"], found["ram_gib"], found["dxg"], found["driver"]) == ("linux", 64, True, "591.86")
    assert "ram_gib" in cli("detect", machine={"os": "linux", "ram_gb": 3}, code=2).said
    assert "trailing comma" in cli("detect", "--machine", write('{"os": "linux",\n}', "m.json"), code=2).said
    assert "nested" in cli("detect", "--machine", write('{"a":' * 100_000, "m.json"), code=2).said


def test_paths_count_from_their_file_and_tilde_is_home(cli):
    machine = linux(128, 24) | {"os": cli("detect")["os"]}
    assert cli("plan", "--from", write('model.id = "m.gguf"', "sub/r.toml"), machine=machine)["args"][1] == str(
        Path("sub/m.gguf").resolve()
    )
    config = cli("plan", "--engine", "strata", "--set", "engine.path=~/Strata", machine=machine)["config"]
    assert config["cwd"] == str(Path.home() / "Strata/terminal")


def test_setup_with_no_terminal_and_usage_errors_still_print_json():
    assert run("setup", code=2).causes == ["no_terminal"]
    assert run("plan", "--no-such-option", code=2).causes == ["usage"]


def test_schema_lists_every_documented_key(cli):
    definitions = cli("schema")["$defs"]
    keys = {
        f"{name.removesuffix('Keys').lower()}.{key}"
        for name, section in definitions.items()
        for key in section["properties"]
        if name.endswith("Keys")
    }
    manual = (TESTS.parent / "docs/configuration.md").read_text(encoding="utf-8")
    assert len(keys) > 25 and not [key for key in keys if f"`{key}`" not in manual]


@pytest.mark.parametrize("word", list(main.commands))
def test_help_has_an_example(cli, word):
    assert f"Example:\n    pinwright {word}" in cli(word, "--help", text=True).out


def test_completion(cli, monkeypatch):
    from click.shell_completion import ShellComplete

    cli("setup", "--yes", "--name", "work", machine=linux())
    complete = ShellComplete(main, {}, "pinwright", "_PINWRIGHT_COMPLETE").get_completions
    found = [
        [item.value for item in complete(*typed)]
        for typed in (([], "ro"), (["start"], "w"), (["plan", "--set"], "model.co"))
    ]
    assert found == [["rollback"], ["work"], ["model.context="]]
