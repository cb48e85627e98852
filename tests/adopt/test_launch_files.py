"""The files that people keep their command in. Each is written for this test; the corpus has those from the field."""

import contextlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import generated
from pinwright.adopt import launch_files
from pinwright.config.flags import Flags
from pinwright.errors import BadInput
from pinwright.tables import shipped
from support import WINDOWS, linux, posix

TEMPLATES = [shipped.load(folder) for folder in shipped.folders()]
# ruff: noqa: E501 - each file stands on one line
FILES = {
    "defaults.sh": 'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n: "${C:=8}"\n[ -f x ] || { echo no; exit 1; }\n'
    'usage() {\n echo llama-server --help\n}\ncat <<EOF\nllama-server -c 1\nEOF\nexec llama-server -m "$D/m.gguf" -c ${1:-$C}',
    "array.sh": 'A=(\n -m "$PWD/m.gguf" # the model\n)\nA+=(-c 8)\nX=""\nnice -n 5 llama-server "${A[@]}" $X "$@"',
    "words.sh": 'CMD="llama-server -c"\ncd "$(dirname "$0")"\n$CMD 8 -m $(pwd)/m.gguf',
    "only.env": "LLAMA_ARG_MODEL=$PWD/m.gguf\nLLAMA_ARG_CTX_SIZE=8",
    "docker.sh": "sudo docker run --rm -it --gpus all -e LLAMA_ARG_CTX_SIZE=8 -v $PWD:/w:ro x/llama.cpp:full --server -m /w/m.gguf",
    "a.bat": '@echo off\nif not defined C set C=8\nset "M=%~dp0m.gguf"\nif not exist "%M%" (\n echo no\n)\nstart "x" /b llama-server.exe -m "%M%" -c %c% 2>nul',
    "a.ps1": 'param([int]$C = 8)\n$a = @(\n "-m", (Join-Path $PSScriptRoot "m.gguf"),\n \'-c\', $C\n)\ntry {\n& ".\\llama-server.exe" @a\n} finally { }',
    "main.sh": "die() { local why=$1; echo $why; exit 1; }\nwhile [[ $# -gt 0 ]]; do shift; done\n[ -f x ] || die no\n"
    'case "${1:-}" in -h|--help) exit;; *) C=8;; esac\nmain() { exec llama-server -m $PWD/m.gguf -c $C "$@"; }\nmain "$@"',
    "compose.yml": "x-a: &a\n  volumes: [{type: bind, source: ., target: /m}]\nservices:\n  db: {image: redis}\n  llm:\n    <<: *a\n"
    "    entrypoint: [sh, -c]\n    command:\n      - |\n        N=${N:-8}\n        /app/llama-server -m "
    "/m/m.gguf \\\n          -c $$N",
    "swap.yaml": "macros: {base: 'llama-server -c ${n}', n: 8}\nmodels:\n  one:\n    cmd: |\n      # mine\n      ${base}\n      -m HERE/m.gguf",
    "a.service": '[Service]\nEnvironment="A=-c 8" M=HERE/m.gguf\nExecStart=-/opt/llama-server $A \\\n# why\n  -m ${M}',
    "notes.md": "Run `llama-server -c 1`:\n```sh\nllama-server --version\n```\n  ```\n  llama-server-cuda -m HERE/m.gguf -c 8\n  ```",
    "Modelfile": 'FROM ./m.gguf\nSYSTEM """Be\nFROM here"""\nparameter num_ctx 8',
    "pod.yaml": "apiVersion: v1\n---\nspec:\n  containers:\n  - {image: llama.cpp, env: [{name: C, value: 8}], args: [-m, HERE/m.gguf, -c, $(C)]}",
    "models.ini": "version = 1\n[*]\nc = 4 ; all\n[one]\nmodel = HERE/m.gguf\nctx-size = 8",
}


def read(name, text):
    return launch_files.read(text.replace("HERE", Path.cwd().as_posix()), Path(name).resolve())


@posix
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_each_kind_of_file_gives_its_flags(name, ending):
    (found,) = read(name, FILES[name].replace("\n", ending))
    flags = Flags.parse(found.config["args"], found.template)
    assert (len(flags.items), flags.get("--model"), flags.get("--ctx-size")) == (2, os.path.abspath("m.gguf"), "8")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.sh", "C=1\nif x; then C=2; fi\nllama-server -c $C", "C, set under a condition"),
        ("a.sh", "A=(-c 1)\n[ -f x ] && A+=(-fa)\nllama-server ${A[@]}", "A, set under a condition"),
        ("a.sh", "source my.env\nllama-server -c 1", "source my.env"),
        ("a.bat", "set /p C=Context?\nllama-server.exe -c %C%", "set /p"),
        ("a.sh", "llama-server -m a.gguf\nfor m in b; do llama-server -m $m; done", "line 2: `for m in b"),
        ("a.sh", "eval llama-server --api-key mine -c 1", "`eval llama-server --api-key ...`"),
        ("a.sh", "M=a.x\nllama-server -m ${M%.x}", "${M%.x}"),
        ("a.sh", "f() { C=2; }\nC=1\nf\nllama-server -c $C", "in a function"),
        ("a.sh", "systemd-run --working-directory=/x llama-server -m m", "--working-directory"),
        ("a.bat", "if exist x goto on\nset C=1\n:on\nllama-server.exe -c 1", "line 3: `goto :on`"),
        ("a.bat", 'start "" /d D:\\x llama-server.exe -c 1', "/d"),
        ("a.ps1", "Start-Process llama-server.exe -ArgumentList '-c 8'", "Start-Process"),
        ("a.ps1", "$m = Get-Item *.gguf\n& llama-server.exe -m $m", "Get-Item"),
        ("c.yml", "services:\n  a: {image: llama.cpp, command: '-m ${MODEL}'}", "${MODEL}"),
        ("c.yml", "services:\n  a: {extends: b}", "extends"),
        ("c.yml", "services: [1]", "list"),
        ("k.yaml", "apiVersion: v1\nkind: Pod", "no engine command"),
        ("k.yaml", "apiVersion: v1\nargs: {{ .Values.args }} x", "Helm template"),
        ("a.sh", "\neval C=1\nllama-server -c 1", "line 2: `eval C=1`"),
        ("a.sh", "env -u A llama-server -c 1", "-u"),
        ("a.sh", "f() { f; }\nf", "calls itself"),
        ("a.sh", "docker run -e LLAMA_API_KEY llama.cpp:server -m /m.gguf", "LLAMA_API_KEY, which has no value"),
        ("a.sh", "docker run --env-host llama.cpp:server llama.cpp:server -m /m.gguf", "--env-host"),
        ("c.yml", "services:\n  a: {image: llama.cpp, environment: [LLAMA_API_KEY]}", "LLAMA_API_KEY"),
        ("c.yml", "services:\n  a: {image: llama.cpp, secrets: [key]}", "secrets"),
        ("a.service", "[Service]\nPassEnvironment=LLAMA_API_KEY\nExecStart=llama-server", "LLAMA_API_KEY"),
        ("a.container", "[Container]\nImage=llama.cpp\nSecret=key,type=env", "Secret"),
        ("a.bat", "call other.bat\nllama-server.exe -c 1", "line 1: `other.bat`"),
        ("a.ps1", ". ./other.ps1\n& llama-server.exe -c 1", "line 1"),
        ("Modelfile", "FROM llama3", "of Ollama's own"),
        ("a.service", "[Service]\nExecStart=llama-server -m %i", "%i"),
        ("a.sh", "A=aaaa\n" + "A=$A$A\n" * 99, "limit"),
        ("a.sh", "".join(f"llama-server -m {n}.gguf\n" for n in range(99)), "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_what_would_be_a_guess_is_refused_by_name(name, text, words):
    with pytest.raises(BadInput) as error:
        read(name, text)
    assert words in str(error.value)


def test_a_containers_address_gpus_and_paths_are_those_of_the_host(cli):
    Path("run.txt").write_text(
        "docker run -p 127.0.0.1:9000:8000 --gpus device=1 -v vol:/v llama.cpp:server -m /v/m.gguf --host "
        "0.0.0.0 --port 8000"
    )
    result = cli("adopt", "run.txt", machine=linux(64, 8, 8))
    assert "--port 9000 --host 127.0.0.1" in result.flags and result["env"] == {"CUDA_VISIBLE_DEVICES": "1"}
    assert "No folder of this machine is mounted at /v/m.gguf" in result.said


def test_several_models_give_several_profiles(cli):
    Path("models.ini").write_text("[*]\nc = 64\n[a/b:Q4]\nm = /a.gguf\n[c]\nm = /c.gguf\nc = bad")
    assert [each["verdict"] for each in cli("validate", "models.ini", code=1)["results"]] == ["skipped", "failed"]
    assert [each["name"] for each in cli("adopt", "models.ini", machine=linux())["profiles"]] == ["a-b-Q4", "c"]
    cli("remove", "c", "--yes")
    assert cli("adopt", "models.ini", "--name", "c", machine=linux())["args"][:2] == ["-m", "/c.gguf"]


def test_paths_are_whole_and_named_files_must_exist(cli):
    Path("a.bat").write_text("cd /d D:\\llama.cpp\n.\\llama-server.exe -m m.gguf")
    assert cli("adopt", "a.bat", machine=WINDOWS)["config"]["exe"] == "D:\\llama.cpp\\llama-server.exe"
    (found,) = read("a.sh", "export LLAMA_CACHE=~/cache LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH\nllama-server")
    assert found.config["env"] == {"LLAMA_CACHE": f"{Path.home()}/cache", "LD_LIBRARY_PATH": "/x"}
    generated.write_gguf("m.gguf")
    Path("a.sh").write_text("/opt/llama-server -m m.gguf --mmproj gone.gguf")
    assert "--mmproj: there is no gone.gguf" in cli("validate", "a.sh", code=1).said


PIECES = [*{word for text in FILES.values() for word in text.split(" ")}, *" \n\\'\"$%`^#;&|<>(){}[]=:,"]


@given(st.sampled_from(sorted(FILES)), st.lists(st.sampled_from(sorted(PIECES)), max_size=12), st.integers(0, 200))
def test_a_damaged_file_is_read_or_refused(name, pieces, at):
    with contextlib.suppress(BadInput):
        for found in read(name, FILES[name][:at] + "".join(pieces) + FILES[name][at:]):
            assert "\0" not in json.dumps(found.config).replace("\\u0000", "\0")


WORDS = st.lists(st.text("abc -=,.*{}#:'/", min_size=1, max_size=8).filter(lambda word: word[0] != "/"), max_size=5)


@given(WORDS)
def test_words_survive_each_way_of_quoting_them(words):
    texts = {
        "a.ps1": "& llama-server " + " ".join("'" + word.replace("'", "''") + "'" for word in words),
        "a.bat": "llama-server.exe " + " ".join(f'"{word}"' for word in words),
        "a.service": "[Service]\nExecStart=llama-server " + " ".join(f'"{word}"' for word in words),
        "a.yml": "services:\n a:\n  command: " + json.dumps(["llama-server", *words]),
    }
    for name, text in texts.items():
        assert read(name, text)[0].config["args"] == words, name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "set -a\nLLAMA_API_KEY=k\nset +a\nOTHER=1\nllama-server"),
        ("a.sh", "export LLAMA_API_KEY=k OTHER=1\ndocker run -e LLAMA_API_KEY llama.cpp:server"),
        ("a.sh", "LLAMA_API_KEY=k docker run --env-file names llama.cpp:server"),
        ("c.yml", "services:\n  a: {image: llama.cpp, environment: [LLAMA_API_KEY]}"),
        ("c.yml", "services:\n  a:\n    image: llama.cpp\n    environment:\n      LLAMA_API_KEY:"),
        ("a.container", "[Container]\nImage=llama.cpp\nPodmanArgs=-e LLAMA_API_KEY=k"),
    ],
)
def test_a_key_is_kept_however_it_reaches_the_engine(name, text):
    Path(".env").write_text("LLAMA_API_KEY='k' # mine")
    Path("names").write_text("LLAMA_API_KEY")
    assert read(name, text)[0].config["env"] == {"LLAMA_API_KEY": "k"}


def test_a_llama_swap_config_is_taken_whole_or_the_rest_is_named():
    (found,) = read(
        "a.yaml",
        "models:\n a: {cmd: llama-server -m a.gguf, cmdStop: x}\n speech: {cmd: whisper-server}\ngroups: {g: {members: [a]}}",
    )
    for words in ("left out: speech", "not taken over: groups", "cmdStop for a"):
        assert words in " ".join(found.notes)


@pytest.mark.parametrize("name", ["a.md", "a.txt", "NOTES", "a.sh"])
@pytest.mark.parametrize(
    "text",
    [
        "It's how I start it:\n```sh\nllama-server -c 8\n```\nThat's all, and it isn't much.",
        "1. ```sh\n   cd x\n   ```\nIt's llama.cpp\n```\nllama-server -c 8```",
        "It's this:\n> ```\n> llama-server \\\n>   -c 8\n> ```",
        "It's this:\n``` llama-server -c 8 ```",
        "Here's mine:\n\n```bash\n# it's fast\nllama-server -c 8\n```",
        "```\nllama-server doesn't start without this\n```\n```console\n$ llama-server -c 8\n```",
    ],
)
def test_prose_does_not_hide_a_notes_command(name, text):
    assert read(name, text)[0].config["args"] == ["-c", "8"]


@pytest.mark.parametrize(
    ("file", "count"), [("user-files.json", 12), ("user-files-2.json", 11), ("user-files-3.json", 4)]
)
def test_launch_files_from_the_field(cli, corpus, file, count):
    cases = [case for case in json.loads((corpus / file).read_bytes()) if case["kind"] == "config"]
    for case in cases:
        Path(case["filename"]).write_bytes(case["input"].encode())
        Path(".env").write_text("LLAMA_API_KEY=example-key-not-real")
        if "expect_refusal" in case:
            assert case["expect_refusal"] in cli("adopt", case["filename"], code=2).said
            continue
        result = cli(
            "adopt",
            case["filename"],
            "--name",
            case["id"],
            machine=WINDOWS if case["machine"] == "windows" else linux(64, 24),
        )
        profiles = result["profiles"] if case["id"] == "swap-with-whisper" else [result]
        flags = Flags.parse([word for profile in profiles for word in profile["args"]], TEMPLATES[0])
        for wanted in (Flags.parse(words, TEMPLATES[0]).items[0] for words in case["expect_flags"]):
            assert wanted.name in flags and wanted.values in ((), *(f.values for f in flags.named(wanted.name))), case[
                "id"
            ]
        assert case.get("expect_mention", "") in result.said
        assert case.get("expect_env", {}).items() <= profiles[0]["env"].items()
        assert ("LLAMA_API_KEY" in profiles[0]["env"]) >= ("LLAMA_API_KEY" in case["input"])
    assert len(cases) == count
