"""`chat` gives a model's answer as the model wrote it, or says that it is not whole."""

from support import command, posix
from terminal import Session

pytestmark = posix
KEY = "Zq8v7Lm2Xp4Rt9Kw3Ny6"


def test_one_answer_from_a_server_with_a_key(installed, cli):
    installed("default", f"server.api_key={KEY}", behaviour="chat")
    cli("start", "--detach")
    question = "what does a password manager do with an API key afterwards?"
    assert cli("chat", question)["reply"].endswith(question)
    assert cli("chat", *question.split())["reply"].endswith(question)
    assert cli("chat", "separators")["reply"] == "a\u2028b\x85c\u2029"
    assert cli("chat", "long").causes == ["answer_cut_short"]
    assert cli("chat", "broken", code=1).causes == ["bad_answer"]


def test_the_terminal_shows_every_character_and_masks_none(installed):
    installed("default", f"server.api_key={KEY}", behaviour="chat")
    session = Session(command("chat"))
    try:
        session.answer("Ctrl-D leaves", "code\r")
        session.answer("80.0 tokens/s", f"{KEY}\r")
        session.wait_for("80.0 tokens/s", 2)
        assert "Use Vec<String> and <div>hi</div> or a*b*c\n\n    x  = `1` &amp; \\_ \\x1b[31m\n" in session.text
        assert f"\n- {KEY}\n" in session.text
    finally:
        session.child.close(force=True)
