"""The share of an engine's error messages for which `explain` names a cause.

Usage: messages.py LLAMA_CPP_CHECKOUT FREETOKEN_PACKAGE [--list]. With --list it also prints those that get none.
"""

import ast
import re
import sys
from pathlib import Path

from pinwright.explain.report import explain
from pinwright.machine.facts import Machine

MACHINE = Machine.model_validate({"os": "linux", "ram_gib": 64})
# The files on the paths that load a model, start the server and answer a request.
LLAMA_CPP = (
    "ggml/src/gguf.cpp ggml/src/ggml-alloc.c ggml/src/ggml-backend-reg.cpp src/llama.cpp src/llama-model-loader.cpp "
    "src/llama-model.cpp src/llama-mmap.cpp src/llama-vocab.cpp src/llama-context.cpp src/llama-kv-cache.cpp "
    "src/llama-adapter.cpp src/llama-batch.cpp src/llama-grammar.cpp common/common.cpp common/download.cpp "
    "common/preset.cpp common/fit.cpp common/speculative.cpp common/chat.cpp common/json-schema*.cpp "
    "tools/server/server.cpp tools/server/server-c[ho]*.cpp tools/server/server-http.cpp tools/server/server-models.cpp"
)
FREETOKEN = "server engine scheduler models checkpoint moe layers kvcache mm tokenizer utils"
C_ERROR = re.compile(
    r"(?:throw std::\w+\((?:\w*format\()?|(?:_LOG_ERROR|LOG_ERR|SRV_ERR|SLT_ERR|COM_ERR|SPC_ERR)\((?:slot, )?"
    r'|format_error_response\(|send_error\(\w+, (?:string_format\()?)\s*(?:"%s", )?((?:"(?:[^"\\]|\\.)*"\s*)+)'
)


C_ROUTINE = re.compile(r'(?:_LOG_INFO|_INF|_TRC)\((?:slot, )?\s*(?:"%s", )?((?:"(?:[^"\\]|\\.)*"\s*)+)')


def of_llama_cpp(root: Path, call: re.Pattern[str]) -> set[str]:
    found = set()
    for path in (path for pattern in LLAMA_CPP.split() for path in root.glob(pattern)):
        for literals in call.findall(path.read_text(errors="replace")):
            text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', literals)).replace('\\"', '"').replace("\\n", " ")
            found.add(re.sub(r"%[\d.]*[lz]*[duifx]?(?!\w)", "7", text.removeprefix("%s: ").replace("%s", "x")).strip())
    return found


def of_freetoken(root: Path) -> set[str]:
    found = set()
    for path in (path for folder in FREETOKEN.split() for path in root.glob(f"{folder}/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args:
                parts = getattr(node.exc.args[0], "values", node.exc.args[:1])
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "7" for part in parts)
                found.add(f"{ast.unparse(node.exc.func)}: {text}")
    return found


def main() -> None:
    llama_cpp, freetoken = map(Path, sys.argv[1:3])
    routine = of_llama_cpp(llama_cpp, C_ROUTINE)
    alarms = [text for text in routine if explain(MACHINE, [f"I {text}"], "llama.cpp")[0].severity != "info"]
    print(f"llama.cpp, routine messages that get a cause: {len(alarms)} of {len(routine)}", *alarms, sep="\n  ")
    for engine, found in (("llama.cpp", of_llama_cpp(llama_cpp, C_ERROR)), ("freetoken", of_freetoken(freetoken))):
        messages = sorted(text for text in found if len(re.findall("[a-z]{2,}", text)) > 2)
        unknown = [text for text in messages if explain(MACHINE, [f"E {text}"], engine)[0].cause == "unknown"]
        print(f"{engine}: {len(messages) - len(unknown)} of {len(messages)}, {1 - len(unknown) / len(messages):.0%}")
        for text in unknown if "--list" in sys.argv else ():
            print(f"  {text[:150]}")


if __name__ == "__main__":
    main()
