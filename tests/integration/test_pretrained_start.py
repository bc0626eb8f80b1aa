"""What `prepare --pretrained` takes: a model's tokeniser, and weights that compute the same."""

import argparse
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.decoding.pretrained.in_torch import TorchReading
from fairseq_levt.decoding.pretrained.native import NativeReader
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.models.pretrained.config import Gap
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.plugin.checkpoints.loading import open_data
from fairseq_levt.plugin.models.pretrained import PretrainedModel
from fairseq_levt.text.lines import clean, plain_spaced
from fairseq_levt.text.symbols import BOS, EOS, UNK
from tests.commands import levt, lines_of

transformers = pytest.importorskip("transformers")  # scripts/check-gpu may run without it.
from tests.hub_models import KINDS, write_masked_lm  # noqa: E402

EXTRA = ["A dog (Rex) runs, and it's well-fed.", "Ein Hund läuft – schnell…"]  # noqa: RUF001


def prepare(name, lines, folder, flags=""):
    for side in ("en", "de"):
        (folder / f"text.{side}").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    out = folder / "data"
    levt(f"prepare -s en -t de --train {folder / 'text'} --pretrained {name} --out {out} {flags}")
    return open_data(out, None)


def started(task, **flags):
    cfg = argparse.Namespace(**flags)
    PretrainedModel.adopt_data(cfg, task)
    model = PretrainedModel.build_model(cfg, task)
    model.start_training()
    return model.network.eval()


def native(network, *, int8=False, threads=1):
    return NativeReader(pack(network_weights(network), int8=int8), network.config, threads)


def tokens_of(task, text):
    return task.src_dict.encode(task.prepared_tokenizer.encode(text))[:-1].tolist()


@pytest.fixture(scope="module")
def lines(corpus):
    return [*lines_of(corpus / "train.en"), *lines_of(corpus / "train.de"), *EXTRA]


@pytest.fixture(scope="module", params=KINDS)
def adopted(request, lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    name = write_masked_lm(folder / "model", request.param, lines)
    return name, prepare(name, lines, folder)


def assert_same_states(name, task, source, sentence, tolerance):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    first, second = (
        tokenizer.encode(f" {s}", add_special_tokens=False) for s in (source, sentence)
    )
    start, end = tokenizer.cls_token_id, tokenizer.sep_token_id
    inputs = {"input_ids": torch.tensor([[start, *first, end, *second, end]])}
    if getattr(theirs.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = torch.tensor([[0] * (len(first) + 2) + [1] * (len(second) + 1)])
    with torch.no_grad():
        expected = theirs(**inputs, output_hidden_states=True)
    states = expected.hidden_states[-1][0].numpy()
    network, own = started(task), tokens_of(task, sentence)
    # The second, shorter row checks that padding and packing keep the rows apart.
    batch = [tokens_of(task, source), own[:1]], [[BOS, *own, EOS], [BOS, *own * 2, EOS]]
    reader = native(network)
    for reading in (reader(*batch), TorchReading(network, *batch)):
        of_source, of_sentence = reading.states(0)
        np.testing.assert_allclose(of_source, states[1 : len(first) + 1], atol=tolerance)
        np.testing.assert_allclose(of_sentence, states[len(first) + 2 : -1], atol=tolerance)
    logits = reader.project("words", states, len(task.tgt_dict)) + reader.weights["word_bias"]
    np.testing.assert_allclose(logits[:, own], expected.logits[0][:, second], atol=10 * tolerance)


def test_both_runtimes_match_transformers(adopted, corpus):
    source, sentence = (lines_of(corpus / f"valid.{side}")[0] for side in ("en", "de"))
    assert_same_states(*adopted, source, sentence, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilroberta-base", "distilbert-base-multilingual-cased"])
def test_a_real_model_matches_and_fills_a_gap_untrained(name, tmp_path):
    pair = "The weather was lovely in Berlin", "She drinks a cup of coffee every morning"
    task = prepare(f"distilbert/{name}", pair, tmp_path)
    assert_same_states(f"distilbert/{name}", task, *pair, 1e-3)
    sentence = [BOS, *tokens_of(task, "She drinks a cup of paper every morning"), EOS]
    deleted = sentence.index(task.tgt_dict.index("▁paper"))
    reading = native(started(task))([[]], [sentence])
    logits, _ = reading.word_logits([Gap(0, deleted - 1, deleted + 1)], [1])
    drinks = {"▁coffee", "▁tea", "▁milk", "▁wine"}
    assert drinks & {task.tgt_dict[word] for word in np.argsort(-logits[0])[:3]}


@pytest.mark.parametrize("alone", [False, True])
def test_the_native_policies_are_torchs_in_any_batch_and_with_adapters(adopted, alone, device):
    _, task = adopted
    task.source_is_draft = alone
    network = started(task, sentence_alone=alone)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    batch = [[5, 300, 270], [280]], [[BOS, 290, 291, 292, 293, EOS], [BOS, EOS]]
    gaps, counts = [Gap(0, 0, 1), Gap(0, 1, 4), Gap(0, 4, 5), Gap(1, 0, 1)], [1, 3, 2, 20]

    def outputs(reading, gaps=gaps, counts=counts):
        words = reading.word_logits(gaps, counts)
        return [reading.deletion_logits[0], reading.count_logits(gaps), *words]

    own = outputs(native(network, threads=3)(*batch))
    single = outputs(native(network)(batch[0][:1], batch[1][:1]), gaps[:2], counts[:2])
    expected = outputs(TorchReading(network.to(device), *batch))
    for found, by_itself, wanted in zip(own, single, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-4)
        np.testing.assert_array_equal(found[: len(by_itself)], by_itself)


def test_int8_training_follows_the_exact_gradient(adopted):
    layer = started(adopted[1]).layers[0].ffn_in
    layer.up.data.normal_(std=0.01)
    x, direction = torch.randn(9, 36, requires_grad=True), torch.randn(9, 50)

    def run(*, training):
        y = layer.train(training)(x)
        return [y, *torch.autograd.grad(y, [x, layer.up, layer.down], direction)]

    for _ in range(2):  # Weights that are loaded later must reach the kernels too.
        for rounded, exact in zip(run(training=True), run(training=False), strict=True):
            assert (rounded - exact).norm() < 0.02 * exact.norm()
        layer.weight.copy_(torch.randn(50, 36))


@given(text=st.text() | st.sampled_from([*EXTRA, "<s> <mask> <0x41> a▁b ##c", "ﬁ\u00a0x"]))
def test_any_text_comes_back_from_its_pieces(adopted, text):
    _, task = adopted
    tokens = tokens_of(task, text)
    assert min(tokens, default=UNK + 1) > UNK
    # A zero byte is written as a space, since no text file may hold one.
    assert plain_spaced(task.src_dict.text(tokens)) == plain_spaced(clean(text.replace("\0", " ")))


def test_a_smaller_vocabulary_limits_only_what_is_written(adopted, lines, tmp_path):
    name, whole = adopted
    task = prepare(name, lines, tmp_path, "--vocab-size 380")
    assert task.src_dict.symbols == whole.src_dict.symbols and len(task.src_dict) > 380
    assert started(task).config.writable == slice(380)


def test_words_are_cut_where_the_pretrained_tokeniser_cuts_them(adopted, lines):
    name, task = adopted
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    words = {word for line in lines for word in line.split() if word.isascii() and word.isalpha()}
    for word in words | {word[1:] for word in words if word[1:]}:
        pieces = [piece.lstrip("▁Ġ#") for piece in theirs.tokenize(f" {word}")]
        if "".join(pieces) == word:
            assert " ".join(task.prepared_tokenizer.parts(word)).split() == " ".join(pieces).split()


def test_models_that_cannot_serve_are_refused_by_name(lines, tmp_path):
    with pytest.raises(LevtError, match="choose a cased model"):
        prepare(write_masked_lm(tmp_path / "a", "bert", lines, lowercase=True), lines, tmp_path)
    name = write_masked_lm(tmp_path / "b", "bert", lines)
    for flags, message in [("--protect all", "has no masks"), ("--vocab-size 200", "or more")]:
        with pytest.raises(LevtError, match=message):
            prepare(name, lines, tmp_path, flags)
    transformers.AutoModel.from_pretrained(name).save_pretrained(name)
    with pytest.raises(LevtError, match="with its head"):
        prepare(name, lines, tmp_path)
    (name / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(LevtError, match="is a gpt2 model"):
        prepare(name, lines, tmp_path)
    with pytest.raises(LevtError, match="Cannot open --pretrained"):
        prepare(tmp_path, lines, tmp_path)
    assert not (tmp_path / "data").exists()
