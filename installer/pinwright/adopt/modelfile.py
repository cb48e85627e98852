"""An Ollama Modelfile, as the llama-server command that comes closest."""

import os
import re
from pathlib import Path

from pinwright.adopt.command import Command
from pinwright.config.ollama import flag_of
from pinwright.errors import BadInput

INSTRUCTION = re.compile(
    r'''^[ \t]*([A-Za-z]+)[ \t]+(?:"""(.*?)"""|("[^"]*"(?=\s*$)|[^\n]*))''', re.MULTILINE | re.DOTALL
)


def read(text: str, source: Path) -> Command:
    """Returns the Modelfile's command, with a note of the instructions that have no flag."""
    words = ["llama-server"]
    left_out = []
    system_prompt = ""
    for instruction, block, line in INSTRUCTION.findall(text):
        instruction = instruction.upper()
        value = (block or line).strip().strip('"')
        name, _, setting = " ".join(value.split()).partition(" ")
        if instruction == "FROM":
            words += _model(value, source)
        elif instruction == "ADAPTER":
            words += ["--lora", _beside(source, value)]
        elif instruction == "SYSTEM":
            system_prompt = block.strip() or re.sub(r'(?s)^"(.*)"$', r"\1", line.strip())
        elif instruction == "PARAMETER" and (flag := flag_of(name.lower())):
            words += [flag, setting]
        elif instruction != "LICENSE":
            left_out.append(f"PARAMETER {name}" if instruction == "PARAMETER" else instruction)
    note = f"llama-server has no flag for these, so they were not taken over: {', '.join(dict.fromkeys(left_out))}."
    return Command(words, notes=(note,) if left_out else (), system_prompt=system_prompt.replace("\r\n", "\n"))


def _model(name: str, source: Path) -> list[str]:
    if on_the_hub := re.fullmatch(r"(?:https://)?(?:hf|huggingface)\.co/(.+)", name, re.IGNORECASE):
        return ["--hf-repo", on_the_hub[1]]
    if re.search(r"(?i)\.gguf$|sha256-", name):
        return ["--model", _beside(source, name)]
    message = f"{source}: FROM {name} names a model of Ollama's own, and not a file."
    raise BadInput("no_command", message, f"Adopt what this prints: ollama show --modelfile {name}")


def _beside(source: Path, path: str) -> str:
    if re.match(r"[A-Za-z]:", path):
        return path
    return os.path.abspath(source.parent / os.path.expanduser(path))
