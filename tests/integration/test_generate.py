import logging
import math
import re
from unittest import mock

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.decoding.levenshtein.native import NativeBackend
from tests.commands import (
    EXPORTED,
    MODEL,
    fairseq,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
)

RERANK = "--iter-decode-with-beam 3 --iter-decode-with-external-reranker"


@pytest.fixture(scope="module")
def usual(data):
    return generate(data, "--scoring sacrebleu")


def lengths(output):
    return [len(scores.split()) - 1 for (scores,) in rows(output, "P")]


def test_translates_every_sentence(usual, corpus):
    references = lines_of(corpus / "test.de")
    assert sum(a == b for a, b in zip(texts(usual), references, strict=True)) >= 17
    assert float(re.search(r"BLEU = ([\d.]+)", usual)[1]) > 85


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 1",
        "--max-tokens 40",
        "--plain-decoder",
        "--int8",
        "--required-seq-len-multiple 8",
    ],
)
def test_output_does_not_depend_on(flags, data, usual):
    assert texts(generate(data, flags)) == texts(usual)


def test_int8_changes_the_scores_a_little(data, usual):
    ours, theirs = ([float(s) for s, _ in rows(o, "H")] for o in (generate(data, "--int8"), usual))
    assert ours != pytest.approx(theirs, rel=1e-4)
    assert ours == pytest.approx(theirs, abs=0.1)


def test_a_shortlist_comes_from_an_exported_model(data, corpus, tmp_path):
    levt(f"export {MODEL} --data {data} --shortlist --out {tmp_path / 'model'}")
    output = generate(data, f"--shortlist {tmp_path / 'model'}")
    expected = fairseq_levt.load(tmp_path / "model").translate(lines_of(corpus / "test.en"))
    scores = [float(fields[0]) * math.log(2) for fields in rows(output, "H")]
    assert scores == pytest.approx([each.score for each in expected], abs=1e-6)
    assert rows(output, "H") != rows(generate(data), "H")
    for flags, message in [
        (f"--shortlist {tmp_path / 'model'} --plain-decoder", "native backend"),
        (f"--shortlist {EXPORTED / 'model'}", "has no shortlist"),
        ("--shortlist en-fr", "another vocabulary"),
    ]:
        with pytest.raises(LevtError, match=message):
            generate(data, flags)


def test_the_plain_decoder_does_not_use_the_native_backend(data):
    with mock.patch.object(NativeBackend, "__init__", side_effect=RuntimeError("native")):
        generate(data, "--plain-decoder")
        with pytest.raises(RuntimeError, match="native"):
            generate(data)


def test_output_does_not_depend_on_the_padding_side(data, usual):
    # fairseq makes this flag turn left padding off.
    for path in ("", "--plain-decoder"):
        assert texts(generate(data, f"--left-pad-source {path}")) == texts(usual)


@pytest.mark.parametrize("flag", ["--fp16", "--bf16"])
def test_half_precision(flag, data, usual):
    output = generate(data, flag)
    assert sum(a == b for a, b in zip(texts(output), texts(usual), strict=True)) >= 19
    assert rows(output, "H") != rows(usual, "H")


def test_interactive_agrees(data, corpus, usual):
    for flags in ("", "--buffer-size 8 --batch-size 3"):
        assert rows(interactive(data, (corpus / "test.en").read_text(), flags), "D") == rows(
            usual, "D"
        )


def test_the_score_is_the_mean_of_the_token_scores(data, usual):
    summed = generate(data, "--unnormalized")
    for (mean, _), (total, _), (scores,) in zip(
        rows(usual, "H"), rows(summed, "H"), rows(usual, "P"), strict=True
    ):
        words = [float(score) for score in scores.split()[:-1]]
        assert float(total) == pytest.approx(sum(words), abs=1e-2)
        assert float(mean) == pytest.approx(float(total) / len(words))
    assert rows(generate(data, "--lenpen 0"), "H") == rows(summed, "H")


def test_length_limits(data):
    assert max(lengths(generate(data, "--max-len-b 3"))) == 3
    output = generate(data, "--max-len-a 0.5 --max-len-b 1")
    halves = [len(source.split()) // 2 + 1 for (source,) in rows(output, "S")]
    assert all(length <= half for length, half in zip(lengths(output), halves, strict=True))
    assert min(lengths(generate(data, "--min-len 15"))) >= 15


def test_penalties(data, usual):
    assert sum(lengths(generate(data, "--iter-decode-eos-penalty 20"))) > sum(lengths(usual))
    assert "<unk>" in texts(generate(data, "--unkpen -100"))[0]


def test_steps_and_history(data):
    output = generate(
        data,
        "--print-step --retain-iter-history --iter-decode-max-iter 4 --iter-decode-force-max-iter",
    )
    history = [state for (state,) in rows(output, "E")]
    assert len(history) == 21 * (1 + 3 * 4)
    assert history[:2] == ["", ""]
    assert set(history[2].split()) == {"<plh>"}
    assert history[12].replace(" ", "").replace("▁", " ").strip() == texts(output)[0]
    assert {int(steps) for (steps,) in rows(output, "I")} <= {1, 2, 3, 4}
    assert rows(generate(data, "--print-step --iter-decode-max-iter 1"), "I") == [["1"]] * 21


def test_alignments(data):
    hard, soft = generate(data, "--print-alignment"), generate(data, "--print-alignment soft")
    for (pairs,), (weights,), (source,), length in zip(
        rows(hard, "A"), rows(soft, "A"), rows(hard, "S"), lengths(hard), strict=True
    ):
        matrix = torch.tensor([[float(w) for w in row.split(",")] for row in weights.split()])
        assert matrix.shape == (length, len(source.split()) + 1)
        assert matrix.sum(1).tolist() == pytest.approx([1] * length, abs=1e-4)
        assert pairs.split() == [
            f"{s}-{t}" for t, s in enumerate(matrix[:, :-1].argmax(1).tolist())
        ]


def test_nbest_is_ranked(data):
    found = rows(
        generate(data, "--iter-decode-with-beam 4 --nbest 3 --iter-decode-max-iter 1"), "D"
    )
    assert len(found) == 3 * 21
    for start in range(0, len(found), 3):
        scores, outputs = zip(*found[start : start + 3], strict=True)
        assert len(set(outputs)) == 3
        assert list(scores) == sorted(scores, key=float, reverse=True)


@pytest.mark.parametrize("reranks", [False, True])
def test_score_reference_is_the_rescoring_of_a_search(reranks, data, teacher):
    flags, path = (
        ("--iter-decode-with-external-reranker", f"{MODEL}:{teacher}") if reranks else ("", MODEL)
    )
    scored = rows(generate(data, f"--score-reference {flags}", path), "D")
    searched = rows(generate(data, f"--iter-decode-with-beam 3 {flags}", path), "D")
    same = [
        (float(a[0]), float(b[0])) for a, b in zip(scored, searched, strict=True) if a[1] == b[1]
    ]
    assert len(same) > 10
    assert all(a == pytest.approx(b, abs=1e-3) for a, b in same)


def test_the_reranker_gives_the_teachers_own_scores(data, teacher):
    ours = rows(
        generate(
            data, "--score-reference --iter-decode-with-external-reranker", f"{MODEL}:{teacher}"
        ),
        "H",
    )
    theirs = rows(generate(data, "--score-reference", teacher), "H")
    assert [float(s) for s, _ in ours] == pytest.approx([float(s) for s, _ in theirs], abs=1e-3)


def test_sampling_is_seeded(data, usual):
    flags = "--sampling --nbest 2 --beam 2 --temperature 3 --iter-decode-max-iter 1"
    first, again, other = (texts(generate(data, f"{flags} --seed {seed}")) for seed in (1, 1, 2))
    assert first == again != other
    hot = "--sampling --beam 1 --seed 1 --temperature 3 --iter-decode-max-iter 1"
    likeliest = texts(generate(data, "--paper-decoding --iter-decode-max-iter 1"))
    assert texts(generate(data, hot)) != likeliest
    for narrow in ("--sampling-topk 1", "--sampling-topp 0.001", "--temperature 0.001"):
        assert texts(generate(data, f"{hot} {narrow}")) == likeliest


def test_an_ensemble_of_twins(data, usual):
    assert texts(generate(data, path=f"{MODEL}:{MODEL}")) == texts(usual)


def test_drafts(data, corpus):
    drafts, references = lines_of(corpus / "test.mt"), lines_of(corpus / "test.de")
    refined = texts(generate(data, "--draft-lang mt"))
    assert sum(a == b for a, b in zip(refined, references, strict=True)) >= 17
    assert texts(generate(data, "--draft-lang mt --edit-threshold 1")) == drafts
    assert texts(generate(data, "--draft-lang en --edit-threshold 1")) == lines_of(
        corpus / "test.en"
    )


@pytest.mark.parametrize(
    "search",
    [
        "",
        RERANK,
        "--sampling --beam 1",
        "--draft-lang mt",
        f"--draft-lang mt {RERANK}",
        "--constraints unordered",
    ],
)
def test_a_glossary_with_any_search(search, data, teacher, tmp_path):
    (tmp_path / "terms.csv").write_text("hundred,Centum\nthousand,Mille 千\n", "utf-8")
    path = f"{MODEL}:{teacher}" if "reranker" in search else MODEL
    output = generate(data, f"--glossary {tmp_path / 'terms.csv'} {search}", path)
    for (source,), text in zip(rows(output, "S"), texts(output), strict=True):
        assert text.split().count("Centum") == source.count("hundred")
        assert text.count("Mille 千") == source.count("thousand")


def test_prefix_size(data, corpus):
    output = generate(data, "--prefix-size 2 --draft-lang en --edit-threshold 1")
    for text, reference in zip(texts(output), lines_of(corpus / "test.de"), strict=True):
        assert text.split()[:2] == reference.split()[:2]


def test_shards_cover_the_split_once(data, usual):
    shards = [generate(data, f"--num-shards 2 --shard-id {i}") for i in range(2)]
    assert [len(texts(shard)) for shard in shards] == [11, 10]
    assert texts("".join(shards)) == texts(usual)


def test_beam_gets_one_log_line(data, caplog):
    with caplog.at_level(logging.INFO, "fairseq_levt"):
        generate(data, "--beam 4")
    assert caplog.text.count("use --iter-decode-with-beam") == 1


def test_an_empty_output_has_the_worst_score(data):
    assert rows(generate(data, "--max-len-b 0"), "H")[0] == [str(-math.inf), ""]


@pytest.mark.parametrize(
    "flags",
    [
        "--no-repeat-ngram-size 2",
        "--diverse-beam-groups 2",
        "--diversity-rate 1",
        "--match-source-len",
        "--retain-dropout",
        "--lm-weight 0.5",
        "--decoding-format ensemble",
        "--replace-unk x",
        "--nbest 2",
        "--temperature 2",
        "--sampling-topk 3",
        "--edit-threshold 0.9",
        "--soft-terms",
        "--unordered-terms",
        "--strict-glossary",
        "--blank-penalty 0",
        "--max-term-orders 3",
        "--constraints",
        "--iter-decode-with-external-reranker",
        "--iter-decode-max-iter 1001",
        "--iter-decode-with-beam 101",
        "--edit-threshold 0.2 --draft-lang mt",
        "--int8 --fp16",
        "--prefix-size 1 --score-reference",
        "--iter-decode-with-beam 2 --sampling --beam 1",
        "--draft-lang xx",
        "--shard-id 1",
        "--num-batch-buckets 2",
    ],
)
def test_a_flag_without_effect_is_refused_by_name(flags, data):
    with pytest.raises(LevtError, match=flags.split()[0]):
        generate(data, flags)


def test_teachers_decode_whole_splits_and_refuse_edit_flags(data, teacher):
    assert len(texts(generate(data, path=teacher))) == 21
    with pytest.raises(LevtError, match="--iter-decode-max-iter needs an edit model"):
        generate(data, "--iter-decode-max-iter 2", teacher)
    with pytest.raises(LevtError, match="--path mixes edit models with another kind"):
        generate(data, path=f"{MODEL}:{teacher}")


def test_an_overlong_line_is_named(data):
    with pytest.raises(LevtError, match=r"Line \d+ of test has \d+ source .* limits are 4 and"):
        generate(data, "--max-source-positions 5")
    with pytest.raises(LevtError, match=r"Line \d+ is refused: its draft.* the limit is 2"):
        generate(data, "--draft-lang mt --max-len-b 2")


def test_another_task_is_refused(data):
    with pytest.raises(LevtError, match="use --task levt"):
        fairseq("generate", f"{data} --path {MODEL}")


def test_another_dictionary_of_the_same_size_is_refused(own_data):
    entries = lines_of(own_data / "dict.de.txt")
    (own_data / "dict.de.txt").write_text("\n".join(entries[::-1]) + "\n", "utf-8")
    with pytest.raises(LevtError, match="trained with another dictionary"):
        generate(own_data)


def test_a_teacher_with_another_dictionary_is_refused(own_data, teacher):
    for language in ("en", "de"):
        with (own_data / f"dict.{language}.txt").open("a") as dictionary:
            dictionary.write("extra 1\n")
    with pytest.raises(LevtError, match="trained with another dictionary"):
        generate(own_data, path=teacher)
