import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertzoo.text.dealing import deal
from bertzoo.text.packing import pack
from bertzoo.text.sequences import Sequences
from bertzoo.text.shapes import place_step, plan_inference, plan_training, shape_for
from bertzoo.text.windows import cut_windows

pytestmark = pytest.mark.once
quick = settings(max_examples=60, derandomize=True, deadline=None)
some_lengths = st.lists(st.integers(2, 40) | st.integers(2, 512), min_size=1, max_size=150).map(
    np.array
)


def numbered(lengths):
    ids = np.arange(1, lengths.sum() + 1, dtype=np.int32)
    return Sequences(ids, ids % 2, lengths)


def check_holds_its_members(placement, sequences):
    batch = pack(placement, sequences, slots=len(placement.members) + 1)
    assert batch["first_tokens"][-1] == -1
    for number, member in enumerate(placement.members, start=1):
        rows, columns = np.nonzero(batch["sequence_ids"] == number)
        assert len(set(rows)) == 1
        own = sequences.split(sequences.token_ids)[member]
        assert batch["token_ids"][rows, columns].tolist() == own.tolist()
        assert batch["position_ids"][rows, columns].tolist() == list(range(len(own)))
        assert batch["token_ids"].ravel()[batch["first_tokens"][number - 1]] == own[0]


@quick
@given(
    some_lengths, st.sampled_from([512, 1024, 32768]), st.sampled_from([32, 64, 128]), st.booleans()
)
def test_inference_places_each_sequence_once_and_whole(lengths, budget, narrowest, compiles):
    placements = plan_inference(lengths, budget, narrowest, compiles)
    assert sorted(np.concatenate([each.members for each in placements])) == list(
        range(len(lengths))
    )
    for placement in placements:
        assert placement.shape.size <= budget
        check_holds_its_members(placement, numbered(lengths))


@quick
@given(some_lengths, st.integers(1, 40))
def test_every_step_of_every_epoch_fits_a_planned_shape(lengths, batch_size):
    count = -(-len(lengths) // batch_size)
    first, later = (deal(lengths, count, np.random.default_rng(seed)) for seed in (0, 1))
    shapes = plan_training(
        [tuple(sorted(lengths[step].tolist())) for step in first], 3, compile_cost=0
    )
    assert len(shapes) <= 3
    assert sorted(np.concatenate(later)) == list(range(len(lengths)))
    assert max(map(len, later)) - min(map(len, later)) <= 1
    assert max(map(len, later)) <= batch_size
    for step in later:
        placement = place_step(lengths[step], shape_for([lengths[step].tolist()], shapes))
        assert placement.shape in shapes
        check_holds_its_members(placement, numbered(lengths[step]))


@pytest.mark.parametrize(("low", "high"), [(5, 30), (30, 100), (100, 300), (20, 512)])
def test_little_of_a_large_job_is_padding(low, high):
    lengths = np.random.default_rng(0).integers(low, high, 2000)
    for options in ((128, True), (32, True), (32, False)):
        placements = plan_inference(lengths, 1024, *options)
        assert lengths.sum() / sum(each.shape.size for each in placements) > 0.93


def test_one_long_text_does_not_widen_every_step():
    lengths = np.append(np.random.default_rng(0).integers(3, 25, 6400), 512)
    steps = deal(lengths, 201, np.random.default_rng(0))
    shapes = plan_training(
        [tuple(sorted(lengths[step].tolist())) for step in steps], 3, compile_cost=20_000
    )
    assert (
        lengths.sum() / sum(shape_for([lengths[step].tolist()], shapes).size for step in steps)
        > 0.9
    )


def test_a_stream_of_requests_needs_few_shapes():
    rng = np.random.default_rng(0)
    jobs = [
        rng.integers(3, longest + 1, count) for count in range(1, 41) for longest in (8, 30, 100)
    ]
    assert len({each.shape for job in jobs for each in plan_inference(job, 1024)}) <= 6


@quick
@given(
    st.lists(st.integers(0, 300), max_size=8).map(lambda x: np.array(x, int)),
    st.integers(1, 50),
    st.data(),
)
def test_each_token_is_owned_by_one_window_that_shows_it(lengths, room, data):
    windows = cut_windows(lengths, room, data.draw(st.none() | st.integers(0, room - 1)))
    assert (windows.length <= room).all()
    assert (windows.start <= windows.own_start).all()
    assert (windows.own_end <= windows.start + windows.length).all()
    for text, length in enumerate(lengths):
        own = windows.text == text
        owned = map(np.arange, windows.own_start[own], windows.own_end[own], strict=True)
        assert np.concatenate(list(owned)).tolist() == list(range(length))
