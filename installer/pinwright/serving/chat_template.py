"""Repairs a chat template that refuses, drops or moves a system message after the first, as coding agents send one."""

import re

REFUSAL = re.compile(r"""raise_exception\(\s*(['"])System message must be at the beginning\.?\1\s*\)""")
# For a template whose turns we cannot write: it is shown such a message as the user's.
AS_USER_TURNS = (
    "{%- set fixed = namespace(messages=[]) -%}{%- for message in messages -%}"
    "{%- if message.role in ['system', 'developer'] and not loop.first -%}"
    "{%- set fixed.messages = fixed.messages + [{'role': 'user', 'content': message.content}] -%}"
    "{%- else -%}{%- set fixed.messages = fixed.messages + [message] -%}{%- endif -%}{%- endfor -%}"
    "{%- set messages = fixed.messages -%}"
)


def repaired(template: str) -> str:
    """Returns a template that renders a later system message as a turn of its own, where it stands.

    Merging it into the first message would invalidate the prompt cache.
    """
    refusal = REFUSAL.search(template)
    before_refusal = template[: refusal.start()] if refusal else ""
    loops = re.findall(r"for\s+(\w+)\s+in\s+\w*messages", before_refusal)
    if not loops or "<|im_start|>" not in template:
        return AS_USER_TURNS + template
    given = f"{loops[-1]}.content"
    text = f"({given} if {given} is string else {given} | map(attribute='text') | join)"
    return REFUSAL.sub(lambda _: f"'<|im_start|>system\\n' + {text} + '<|im_end|>\\n'", template)
