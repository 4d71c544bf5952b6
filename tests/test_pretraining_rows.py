"""Pairing and masking, on a corpus in which every token is different and so tells its place."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo.data.token_cache import temporary_documents
from bertzoo.text.documents import Sentences
from bertzoo.text.masking import Masker, MaskProbabilities
from bertzoo.text.sequences import Sequences
from bertzoo.text.shuffling import Shuffle
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import SPECIAL_TOKENS, word_piece
from bertzoo.training.batches import Batching
from bertzoo.training.paired_batches import PairedBatches

pytestmark = pytest.mark.once
MASK, FIRST = 4, 5
rng = np.random.default_rng(0)
LENGTHS = rng.integers(3, 30, 3000)
IDS = np.arange(FIRST, FIRST + LENGTHS.sum())
BEGINS_SENTENCE = np.isin(IDS, FIRST + np.cumsum(LENGTHS) - LENGTHS)
CONTINUES = (rng.random(len(IDS)) < 0.25) & ~BEGINS_SENTENCE
NUMBERS = np.cumsum(rng.random(len(LENGTHS)) < 0.02)


@pytest.fixture(scope="module")
def make():
    tokens = [f"{'##' * int(joins)}w{at}" for at, joins in enumerate(CONTINUES)]
    engine = word_piece([*SPECIAL_TOKENS.values(), *tokens], SPECIAL_TOKENS, lowercase=False)
    tokenizer = Tokenizer(engine.to_str(), SPECIAL_TOKENS, 128)

    def batches(rate=0.15, whole_word=False, nsp=True, size=32, numbers=NUMBERS, **batching):
        documents = temporary_documents(
            [Sentences(Sequences(IDS, IDS, LENGTHS), numbers)], tokenizer
        )
        masker = Masker(tokenizer, rate, whole_word, MaskProbabilities())
        return PairedBatches(
            documents,
            tokenizer,
            masker,
            {True: "next", False: None}.get(nsp, nsp),
            Batching(size, **batching),
        )

    return batches


def restored(inputs, targets, weights):
    """The tokens before masking, and which were chosen."""
    token_ids, chosen = inputs["token_ids"].copy(), np.zeros(inputs["token_ids"].shape, bool)
    rows, slots = np.nonzero(weights["mlm"])
    places = rows, inputs["masked_positions"][rows, slots]
    token_ids[places], chosen[places] = targets["mlm"][rows, slots], True
    return token_ids, chosen


@pytest.mark.parametrize(("rate", "whole_word"), [(0.15, False), (0.15, True), (0.4, True)])
def test_masking_rates(make, rate, whole_word):
    batches = make(rate, whole_word)
    shares = [batches.share(step, 0) for step in range(100)]
    original, chosen = map(np.concatenate, zip(*(restored(*each) for each in shares), strict=True))
    seen = np.concatenate([inputs["token_ids"] for inputs, *_ in shares])
    assert (original >= FIRST).mean() > 0.95  # rows are full
    assert chosen.sum() / (original >= FIRST).sum() == pytest.approx(rate, abs=0.001)
    assert (seen[chosen] == MASK).mean() == pytest.approx(0.8, abs=0.006)
    assert (seen == original)[chosen].mean() == pytest.approx(0.1, abs=0.005)
    assert seen[chosen].min() == MASK < original[chosen].min()
    joined = CONTINUES[original[:, 1:] - FIRST] & (original[:, 1:] == original[:, :-1] + 1)
    joined &= original[:, :-1] >= FIRST
    assert (chosen[:, 1:] == chosen[:, :-1])[joined].all() == whole_word


def test_masking_everything_spares_padding_and_special_tokens(make):
    token_ids = np.array([[2, 7, 1, 8, 3, 9, 3, 0, 0]] * 500)
    masked = make(rate=1.0).masker(token_ids, token_ids > 0, rng.random((3, 500, 9)))
    assert masked.positions[masked.is_chosen].tolist() == [1, 3, 5] * 500
    assert (masked.token_ids == token_ids)[token_ids < FIRST].all()
    assert masked.token_ids[token_ids >= FIRST].min() == MASK


@pytest.mark.parametrize("sentences", [None, 3, 1])
def test_pairing_rates_and_that_form_gives_nothing_away(make, sentences):
    numbers = np.arange(len(LENGTHS)) // sentences if sentences else NUMBERS
    batches, document_of = make(numbers=numbers), np.repeat(numbers, LENGTHS)
    ends_sentence = np.roll(BEGINS_SENTENCE, -1)
    pairs, rows = [], 0
    for step in range(150):
        inputs, targets, weights = share = batches.share(step, 0)
        token_ids, _ = restored(*share)
        rows += len(token_ids)
        for row, slot in np.argwhere(weights["nsp"]):
            numbers = inputs["sequence_ids"][row]
            own = (numbers == numbers[inputs["first_positions"][row, slot]]) & (token_ids[row] > 3)
            first, second = (
                token_ids[row, own & (inputs["segment_ids"][row] == side)] - FIRST
                for side in (0, 1)
            )
            follows = targets["nsp"][row, slot] == 0
            for part in (first, second):
                assert (np.diff(part) == 1).all()
                assert document_of[part[0]] == document_of[part[-1]]
            assert follows == (document_of[first[0]] == document_of[second[0]])
            assert not follows or second[0] == first[-1] + 1
            pairs.append(
                (
                    follows,
                    own.sum(),
                    len(second),
                    BEGINS_SENTENCE[second[0]],
                    ends_sentence[second[-1]],
                    slot,
                )
            )
    follows, length, second, at_sentence, at_end, slot = np.array(pairs).T
    assert follows.mean() == pytest.approx(0.5, abs=0.02)
    if not sentences:
        assert 0.1 < (length[slot == 0] < 125).mean() < 0.25  # by choice, or at a document's end
        assert at_sentence.mean() > 0.9
    for cue in (second > np.median(second), at_sentence, at_end):
        assert cue[follows == 0].mean() == pytest.approx(cue[follows == 1].mean(), abs=0.05)


def test_an_epoch_covers_the_text_and_the_next_masks_afresh(make):
    batches = make(nsp=False, size=4)
    epochs = []
    for first in (0, batches.per_epoch):
        parts = [restored(*batches.share(first + at, 0)) for at in range(batches.per_epoch)]
        token_ids, chosen = map(np.concatenate, zip(*parts, strict=True))
        assert len(np.unique(token_ids)) > 0.93 * len(IDS)
        epochs.append(set(token_ids[chosen]))
    assert len(epochs[0] & epochs[1]) < 0.2 * len(epochs[0])


def test_rows_do_not_depend_on_the_number_of_replicas(make):
    whole, shared = make(size=5).share(7, 0), make(size=5, replicas=3)
    for replica in range(3):
        inputs, _, weights = shared.share(7, replica)
        own = whole[0]["token_ids"][replica::3]
        assert inputs["token_ids"].shape == (2, 128)
        assert (inputs["token_ids"][: len(own)] == own).all()
        assert not weights["mlm"][len(own) :].any()
    assert not make(size=1, replicas=2).share(0, 1)[2]["mlm"].any()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(0, 99))
def test_a_shuffle_is_a_permutation(count, seed):
    shuffle = Shuffle(count, random.Random(seed))
    order = [shuffle[index] for index in range(count)]
    assert sorted(order) == list(range(count))
    assert count < 500 or abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.25
