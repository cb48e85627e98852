"""Small chat templates, each with one trait of a real family's."""

_TURNS = r"""
{%- if tools %}{{ '<|im_start|>system\nTools: ' }}{{ tools | tojson }}{{ '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
  {%- if message.role == 'system' and not loop.first %}LATE
  {%- else %}{{ '<|im_start|>' + message.role + '\n' }}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
      {{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
      {{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
    {%- endfor %}{{ '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}
  {%- if enable_thinking is defined and not enable_thinking %}{{ '<think></think>' }}{% endif %}
{%- endif %}"""

PLAIN = _TURNS.replace("LATE", r"{{ '<|im_start|>system\n' + message.content + '<|im_end|>\n' }}")
DROPS_LATE_SYSTEM = _TURNS.replace("LATE", "")  # as Unsloth's for Qwen3.6
# As Qwen3.8's own: it refuses `high`, and a late system message.
STRICT = (
    "{%- set effort = reasoning_effort | default('xhigh') %}{%- if effort not in ('xhigh', 'medium', 'low') %}"
    "{{ raise_exception('Unexpected reasoning effort ' ~ effort) }}{% endif %}Effort: {{ effort }}."
) + _TURNS.replace("LATE", "{{ raise_exception('System message must be at the beginning.') }}")
_ANSWER = "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}Answer:OPENING{% endif %}"
NEVER_REASONS = _ANSWER.replace("OPENING", "")
ALWAYS_REASONS = _ANSWER.replace("OPENING", "<think>")  # as DeepSeek-R1's
ANY_EFFORT = 'Reasoning: {{ reasoning_effort | default("medium") }}' + NEVER_REASONS  # as gpt-oss's
