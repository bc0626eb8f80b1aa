import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt.models.edits import apply, expert, noise
from fairseq_levt.models.edits.apply import sentences
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import BOS, EOS, PAD, PLACEHOLDER, UNK
from tests.reference_oracle import align_pair

rows = st.lists(st.integers(UNK, 8), max_size=12)


@given(pairs=st.lists(st.tuples(rows, rows), min_size=1, max_size=4))
def test_the_experts_edits_give_the_target(pairs, device):
    tokens, targets = (sentences(side, device) for side in zip(*pairs, strict=True))
    survivors = expert.kept_positions(align(tokens, targets, PAD), targets)
    left, kept = expert.subsequence(targets, survivors)
    assert left.equal(apply.trim(apply.delete(tokens, align(tokens, targets, PAD) < 0)[0]))

    opened, _ = apply.insert(left, expert.expert_counts(kept))
    missing = targets[apply.is_word(targets) & ~survivors]
    assert opened.masked_scatter(opened == PLACEHOLDER, missing).equal(targets)

    distances = [len(a) + len(b) - 2 * sum(j >= 0 for j in align_pair(a, b)) for a, b in pairs]
    assert expert.edit_distances(tokens, targets).tolist() == distances


def test_no_count_beside_a_token_that_must_go():
    assert expert.expert_counts(torch.tensor([[0, 3, -1, 6, 8, -1]])).tolist() == [[2, 0, 0, 1, 0]]


def test_companions_move_with_their_tokens():
    tokens, scores = torch.tensor([[BOS, 5, 6, EOS, PAD]]), torch.tensor([[1.0, 2, 3, 4, 5]])
    left, move = apply.delete(tokens, tokens != 6)
    assert (left.tolist(), move(scores, 0).tolist()) == (
        [[BOS, 6, EOS, PAD, PAD]],
        [[1, 3, 4, 0, 0]],
    )
    opened, move = apply.insert(tokens, torch.tensor([[1, 0, 2, 9]]))
    assert opened.tolist() == [[BOS, PLACEHOLDER, 5, 6, PLACEHOLDER, PLACEHOLDER, EOS]]
    assert move(scores, 0).tolist() == [[1, 0, 2, 3, 0, 0, 4]]


def test_either_padding_side_gives_the_same_sentence():
    assert (
        apply.from_fairseq(torch.tensor([[PAD, 5, EOS], [5, EOS, PAD]])).tolist()
        == [[BOS, 5, EOS, PAD]] * 2
    )


def test_noise_drops_from_none_to_all_of_the_words_evenly():
    dropped = noise.random_words(torch.tensor([[BOS, 5, 6, 7, EOS, PAD]]).expand(8000, 6))
    torch.testing.assert_close(
        dropped.sum(1).bincount() / 8000, torch.full((4,), 0.25), atol=0.02, rtol=0
    )
    torch.testing.assert_close(
        dropped.float().mean(0), torch.tensor([0, 0.5, 0.5, 0.5, 0, 0]), atol=0.02, rtol=0
    )
