"""Generated scripts, read by `adopt` and run by the real shell. We may refuse one, but must never read it wrongly."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fakes import installs
from pinwright.adopt import launch_files
from pinwright.errors import BadInput
from support import posix

pytestmark = posix
SCRIPTS = int(os.environ.get("TEST_SCRIPTS", 150))
# In these, VAR stands for a variable, WORD for one of the words, and STEP for another statement.
BASH = {
    "start": "A=1 B='x  y' C=8",
    "words": r"""
        7 | a.b | "$VAR" | $VAR | '$VAR' | "${VAR}z" | x$VAR/$VAR.y | $'a\tb' | a\ b | "" | ${VAR:-d} | ${U:-"p q"}
        "${U:=e}" | ${VAR:+y} | $((C*2+1)) | "${VAR%y}" | ${VAR#x} | "${VAR/x/z}" | "$(echo $VAR)" | "${VAR[@]}" | "$@"
        ${#VAR} | a{1,2} | "a\"b\$" | a#b | ${VAR[1]} | `echo q` | a=~ | "it's" | ${VAR^^} | $1
    """,
    "steps": r"""
        VAR=WORD | VAR+=WORD | export VAR | export VAR=WORD | VAR=(WORD WORD) | VAR+=(WORD) | set -a | set +a
        unset VAR
        ((C*=2)) | ((C++)) | let C+=1 | declare -x VAR=WORD | set -- WORD WORD | shift | : WORD | # STEP | (STEP)
        { STEP; } | true && STEP | false && STEP | false || STEP | [ -z "$VAR" ] || STEP
        [[ $VAR == x* ]] && STEP
        if [ "$VAR" = 1 ]; then STEP; else STEP; fi | case $VAR in 1) STEP;; *) STEP;; esac | f() { STEP; }; f WORD
        g() { local VAR=2; STEP; }; g | for i in 1 2; do STEP; done | eval VAR=3 | read VAR <<< 4 | printf -v VAR 5
        if [ $C -gt 8 ]; then STEP; elif [[ ! -n $VAR ]]; then STEP; fi | [ -f x ] && STEP | STEP & | VAR=1 VAR=WORD
        while [ $# -gt 0 ]; do STEP; break; done | [ $VAR != 1 ] && STEP | [ -f x ] || { STEP; exit; }
        [ -f x ] || STEP
        echo WORD > /dev/null | VAR=6 true | IFS=x | export -n VAR | VAR[1]=9 | declare -i VAR | ! STEP | STEP; STEP
    """,
    "commands": r"""
        llama-server WORD WORD WORD | VAR=WORD exec llama-server WORD WORD | env VAR=WORD llama-server WORD 2>&1 WORD
    """,
}
BATCH = {
    "start": '@echo off\nset A=1\nset "B=x y"\nset C=8',
    "words": r"""
        7 | a.b | "%VAR%" | %VAR% | x%VAR%y | "a b" | a^|b | "a|b" | a^&b | %VAR:x=z% | %VAR:~0,1% | "" | a\"b\"
        C:\m\n.gguf | "C:\a b\\" | a=b,c | !VAR! | "(a)" | a^^b
    """,
    "steps": r"""
        set VAR=WORD | set "VAR=p q" | set /a C*=2 | set /a C=C+1 | set VAR= | rem STEP | setlocal | endlocal
        setlocal enabledelayedexpansion | if "%VAR%"=="1" STEP | if not defined VAR STEP | if %C% gtr 8 STEP
        if "%U%"=="" (set VAR=2) else (set VAR=3) | echo WORD>nul | set "VAR=4" & set "VAR=5" | (set VAR=6)
        for %%i in (1 2) do set VAR=%%i | goto :on\nSTEP\n:on | call set VAR=7
    """,
    "commands": r"llama-server.exe WORD WORD WORD | llama-server.exe WORD ^\n  WORD 2>nul",
}
POWERSHELL = {
    "start": '$A = 1\n$B = "x y"\n$C = 8',
    "words": r"""
        7 | "a.b" | "$VAR" | $VAR | '$VAR' | "${VAR}z" | "$($VAR)z" | 'it''s' | "a`tb" | ($C * 2) | $env:VAR | 0.5
        ("n" + $VAR) | @("p", $VAR) | "$VAR".ToUpper() | 1kb | $null | 1.50
    """,
    "steps": r"""
        $VAR = WORD | $VAR += WORD | $C *= 2 | $C++ | $env:VAR = WORD | $VAR = @(WORD, WORD) | # STEP | Write-Host WORD
        if ($VAR -eq 1) { STEP } else { STEP } | if (-not $U) { STEP } | if ($VAR) { STEP } | try { STEP } finally { }
        foreach ($i in 1, 2) { STEP } | Set-Variable VAR 3 | function f { STEP } | [string]$VAR = 4 | STEP; STEP
    """,
    "commands": r"& llama-server WORD WORD WORD | llama-server --flag=1 plain 127.0.0.1 WORD",
}
# Constructs that are refused. They are picked seldom, or hardly a script would be read.
NOT_FOLLOWED = re.compile(
    r"\$'|%y|#x|/x/|\{#|\{1,|\[1\]|echo [q$]|\^\^\}|\$1|\+\+|^(let|declare|set --|for|eval|read|printf|IFS)"
    r"|export -n|2>&1 W|:~|endlocal|goto|call|`t|ToUpper|1kb|Set-Variable"
)
RECORDER = r"""
#include <stdio.h>
#include <stdlib.h>
static void note(FILE *file, const char *text) { fprintf(file, "%s%c", text ? text : "", 0); }
int main(int count, char **words) {
    FILE *file = fopen(getenv("RECORD"), "wb");
    note(file, getenv("A")), note(file, getenv("B")), note(file, getenv("C"));
    for (int at = 1; at < count; at++) note(file, words[at]);
}
"""


def generate(language, seed):
    chance = random.Random(seed)

    def pick(kind):
        choices = " | ".join(map(str.strip, language[kind].strip().splitlines())).split(" | ")
        if chance.random() < 0.9:
            choices = [choice for choice in choices if not NOT_FOLLOWED.search(choice)]
        text = chance.choice(choices)
        for hole, fill in (("STEP", lambda: pick("steps")), ("WORD", lambda: pick("words"))):
            text = "".join(part + fill() for part in text.split(hole)[:-1]) + text.split(hole)[-1]
        while "VAR" in text:
            text = text.replace("VAR", chance.choice("ABC"), 1)
        return text

    lines = [language["start"], *(pick("steps") for _ in range(chance.randint(1, 3))), pick("commands"), ""]
    return "\n".join(lines).replace("^\\n", "^\n").replace(":on\\n", ":on\n").replace("\\n:on", "\n:on")


def compare(language, name, run_it, with_variables=True):
    """Returns the share of the scripts that were read."""
    read, wrong = 0, []
    for seed in range(SCRIPTS):
        text = generate(language, seed)
        try:
            (found,) = launch_files.read(text, Path(name).resolve())
        except BadInput:
            continue
        Path(name).write_text(text, newline="\r\n" if name.endswith(".bat") else "\n")
        Path("record").unlink(missing_ok=True)
        environment = os.environ | {"RECORD": "record", "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
        subprocess.run([*run_it, name], env=environment, input=b"", capture_output=True, timeout=60)
        if not Path("record").exists():
            continue  # the script stops at an error of its own
        ours = [*(found.config["env"].get(variable, "") for variable in "ABC"), *found.config["args"]]
        theirs, skipped = Path("record").read_bytes().decode().split("\0")[:-1], 0 if with_variables else 3
        read += 1
        if ours[skipped:] != theirs[skipped:]:
            wrong.append(f"{text}ours:   {json.dumps(ours)}\ntheirs: {json.dumps(theirs)}")
    assert not wrong, f"{len(wrong)} of {read}\n" + "\n\n".join(sorted(wrong, key=len)[:9])
    return read / SCRIPTS


@pytest.fixture
def recorder():
    installs.script(Path("llama-server"), '#!/bin/sh\nprintf "%s\\0" "$A" "$B" "$C" "$@" > "$RECORD"\n')


def test_bash(recorder):
    assert compare(BASH, "run.sh", ["bash"]) > 0.2


@pytest.mark.tools
def test_powershell(recorder):
    assert compare(POWERSHELL, "run.ps1", [shutil.which("pwsh"), "-NoProfile", "-File"]) > 0.2


@pytest.mark.tools
def test_cmd_under_wine(tmp_path, monkeypatch):
    """Variables that a batch file only fills in are left out on purpose, so only the arguments are compared."""
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    subprocess.run(
        ["x86_64-w64-mingw32-gcc", "-xc", "-", "-o", "llama-server.exe"], input=RECORDER.encode(), check=True
    )
    Path("wine").mkdir()
    subprocess.run(["wineserver", "--persistent=30"], check=True)
    subprocess.run(["wineboot"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    assert compare(BATCH, "run.bat", ["wine", "cmd", "/c"], with_variables=False) > 0.3
