"""The way from prepared data to an ARPA file, and from that file into a search."""

import collections
import gzip
import math

import pytest

from fairseq_levt import LevtError
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.text.subwords.pieces import join_pieces
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from tests.commands import generate, levt, lines_of, texts, train
from tests.unit.test_arpa import arpa_text


def test_pieces_are_the_training_targets(data, corpus, tmp_path):
    levt(f"ngrams {data} -t de --pieces --out {tmp_path / 'pieces'}")
    lines = lines_of(tmp_path / "pieces")
    assert all(line.startswith("▁") for line in lines)
    assert [join_pieces(line.split()) for line in lines] == lines_of(corpus / "train.de")
    assert len(levt(f"ngrams {data} -t de --pieces --max-sentences 7 --out -").splitlines()) == 7
    with pytest.raises(LevtError, match="--order does not apply to --pieces"):
        levt(f"ngrams {data} -t de --pieces --order 3 --out -")


def test_rare_words_can_be_left_out_with_their_beginnings():
    info = SubwordInfo(["<s>", "<pad>", "</s>", "<unk>", "▁con", "stru", "ire", "te", "▁eau"])
    common, rare = [4, 5, 6, 8], [4, 7]
    pruned = Lexicon.of([common, rare, common], info, min_count=2)
    assert pruned.keys.tolist() == Lexicon.of([common], info).keys.tolist()
    assert len(Lexicon.of([common, rare], info).keys) == len(pruned.keys) + 2


def test_an_arpa_file_guides_the_search_and_is_exported_converted(data, corpus, tmp_path):
    lines = levt(f"ngrams {data} -t de --pieces --out -").splitlines()
    counts = collections.Counter(piece for line in lines for piece in [*line.split(), "</s>"])
    model = {(piece,): (math.log10(n / counts.total()), None) for piece, n in counts.items()}
    arpa = tmp_path / "pieces.arpa.gz"
    arpa.write_bytes(gzip.compress(arpa_text(model | {("<unk>",): (-7, None)}).encode()))

    path = train(data, tmp_path, "--first-pass ctc --max-update 30 --disable-validation")
    search = "--iter-decode-with-beam 4"
    guided = texts(generate(data, f"{search} --ngram-model {arpa}", path))
    assert guided != texts(generate(data, search, path))

    folder = tmp_path / "exported"
    levt(f"export {path} --data {data} --ngram-model {arpa} --out {folder}")
    arpa.unlink()
    assert map_arrays(folder / "ngram_model.safetensors")[1]["order"] == "1"
    sources = (corpus / "test.en").read_bytes()
    assert levt(f"translate {folder} --beam 4", sources).splitlines() == guided
