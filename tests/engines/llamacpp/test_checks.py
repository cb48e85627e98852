"""What embedding, ranking and vision models are asked, and that a broken one fails."""

import base64
import struct

import pytest

from pinwright.config.flags import Flags
from pinwright.engines.llamacpp import checks
from pinwright.engines.llamacpp.catalogue import TEMPLATE


def last_question(*words):
    return checks.for_model(Flags.parse(list(words), TEMPLATE), None, 4096, True)[-1]


def by_meaning(texts):
    return [[1, 0.1] if at % 3 < 2 else [0.1, 1] for at in range(len(texts))]


def by_words(texts):
    vocabulary = sorted({word for text in texts for word in text.split()})
    return [[text.split().count(word) for word in vocabulary] for text in texts]


@pytest.mark.parametrize(
    ("model", "healthy"),
    [(by_meaning, True), (by_words, False), (lambda t: [[1, 1]] * len(t), False), (lambda t: [[None]] * len(t), False)],
)
def test_an_embedding_model_must_know_meanings(model, healthy):
    asked, judge, *_ = last_question("--embeddings")
    reply = {"data": [{"embedding": vector} for vector in model(asked[0]["body"]["input"])]}
    assert (judge(reply) is None) == healthy


@pytest.mark.parametrize("wanted", ["Paris", "cat"])
def test_a_ranking_model_must_put_the_answer_first(wanted):
    asked, judge, *_ = last_question("--rerank")
    scores = [{"index": n, "relevance_score": wanted in text} for n, text in enumerate(asked[0]["body"]["documents"])]
    assert (judge({"results": scores}) is None) == (wanted == "Paris")


@pytest.mark.parametrize("answer", ["Green.", "White"])
def test_a_vision_model_must_name_the_colour_of_a_strip(answer):
    asked, judge, *_ = last_question("--mmproj", "p.gguf")
    png = base64.b64decode(asked[0]["body"]["messages"][0]["content"][0]["image_url"]["url"].split(",")[1])
    width, height = struct.unpack_from(">II", png, 16)
    assert width >= 4 * height  # a square makes 17 tiles in SmolVLM, which takes minutes on a CPU
    assert (judge({"choices": [{"message": {"content": answer}}]}) is None) == (answer == "Green.")
