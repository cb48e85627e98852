"""A remedy claims only what the log shows, and its command works as it is printed."""

import re
import socket

import pytest

from pinwright.explain import rules
from support import linux

LLAMA = "llama_model_loader: loaded\n"
TOO_LONG = "request (40000 tokens) exceeds the available context size"


@pytest.fixture
def first(cli):
    return lambda text, machine=None: cli("explain", "--text", text, machine=machine or linux())["findings"][0]


@pytest.mark.parametrize("limits", [{}, {"cgroup_limit_gib": 16}, {"wsl": 2, "host_ram_gib": 64}])
def test_a_kill_alone_blames_ram_only_as_a_guess(cli, limits):
    machine = linux(23, ram_available_gib=22, **limits)
    known, *others = cli("explain", "--text", "the engine was ended by signal 9 (Killed)", machine=machine)["findings"]
    assert known["cause"] == "killed" and "dmesg" in known["remedy"]
    assert others and all(finding["message"].startswith("This is a guess") for finding in others)


def test_the_words_of_a_rule_hold_no_command():
    texts = []
    for table in rules.every():
        texts += [cause.message for cause in table.causes.values()]
        choices = [*(cause.remedy for cause in table.causes.values()), *table.remedies.values(), *table.pieces.values()]
        texts += [each if isinstance(each, str) else each[0] for choice in choices for each in choice.values()]
    assert [text for text in texts if re.search(r"pinwright |--set |--engine ", text)] == []


def test_the_words_for_an_unknown_cause_hold_no_command(first):
    assert first("E the flux capacitor failed")["remedy"].count("pinwright") == 1


@pytest.mark.parametrize(
    ("trained", "words"),
    [
        ("n_ctx_train = 131072", "--context 64K"),
        ("n_ctx_train = 40960", "--context 40K"),
        ("n_ctx_seq (4096) < n_ctx_train (8192)", "or use another model."),
        ("", "--context TOKENS"),
    ],
)
def test_a_longer_context_is_one_that_the_model_was_trained_for(first, trained, words):
    assert words in first(f"{LLAMA}{trained}\n{TOO_LONG}")["remedy"]


def test_the_port_on_offer_is_free(cli, first):
    def offered():
        return int(cli("explain", "--text", "address already in use")["findings"][0]["remedy"].rpartition("=")[2])

    taken = offered()
    with socket.create_server(("127.0.0.1", taken)):
        assert offered() != taken
    assert "server.port=PORT" in first("address already in use")["remedy"]  # on another machine


def test_an_unknown_projector_may_call_for_an_earlier_build_or_a_newer_one(first):
    remedy = first(LLAMA + "clip.cpp:950: Unknown projector type\nAborted (core dumped)")["remedy"]
    assert "earlier build" in remedy and "--update" in remedy


def test_a_flag_that_swallowed_the_next_one_is_given_its_value(first):
    finding = first(LLAMA + """error while handling argument "-fa": error: unknown value for --flash-attn: '-ngl'""")
    assert "took the next flag" in finding["message"] and "--flash-attn on" in finding["remedy"]


def test_stratas_shortages_name_what_holds_the_memory(first):
    assert "--vram-reserve-mib" in first("strata serve: ready\nNot enough memory for command submission!")["remedy"]
    short = first("strata generate: not enough RAM for the expert arena (2.21 GiB short)")
    assert "other programs" in short["message"] and "memory.low_ram=on" in short["remedy"]
