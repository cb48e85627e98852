"""`connect`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_the_settings(screen, installed):
    installed("default", behaviour="agent")
    assert screen("connect", "openai") == snapshot("""\
Starting default...
Asking as OpenAI's libraries would...
  passed    route: /v1/chat/completions answers
  passed    streaming: the answer comes as events, to its end
  passed    tools: the model called the tool
  passed    context: 64K tokens for one request

info: The profile is stopped.
  First:
    pinwright start --detach default

export OPENAI_BASE_URL=http://127.0.0.1:PORT/v1
export OPENAI_API_KEY="$(pinwright status default --key)"
export OPENAI_MODEL=default
export NO_PROXY=127.0.0.1
export no_proxy=127.0.0.1
""")


def test_the_screen_for_an_unknown_client(screen):
    assert screen("connect", "cloude", code=2) == snapshot("""\
error: cloude is not one of claude, codex, opencode, aider, continue, openai,
  anthropic.
  Did you mean claude?
""")
