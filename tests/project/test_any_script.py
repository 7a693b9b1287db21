"""A short run of scripts/check-crashes, and proof that its judge can say no."""

import contextlib
import os

import h5py
import pytest
from crash_campaign import COUNTS, FORMATS, POWER_CUT, Campaign
from crash_judge import BrokenPromiseError, Judge, look
from ordinary_script import lay_out, take_step

from loop import NoLoopMountsError

SEED = int(os.environ.get("H5WRITERD_TEST_SEED", "1"))


def run(campaign, folder, count):
    print(campaign)
    try:
        return campaign.run(folder, count)
    except NoLoopMountsError as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("libver", FORMATS)
@pytest.mark.parametrize("fault", COUNTS)
def test_an_ordinary_script_keeps_every_flush_and_shows_no_half(tmp_path, fault, libver):
    tally = run(Campaign(fault, libver, SEED, longest=0.5), tmp_path, 2)
    assert tally.outcomes == {"intact": 2}, "\n".join(tally.failures)


def test_the_same_script_does_not_survive_power_cuts_without_us(tmp_path):
    tally = run(Campaign(POWER_CUT, "earliest", longest=0.5, protected=False), tmp_path, 2)
    assert tally.failures


def flip_a_value(file):
    file["loss"][3] += 1


def copy_in_place_of_a_link(file):
    del file["aliases/2"]
    file.copy("items/2/tokens", "aliases/2")


def misdirect_a_reference(file):
    file["items/2"].attrs["source"] = file["items/1/tokens"].ref


def begin_another_step(file):
    file["items"].create_group("4")


def go_back(file):
    file.attrs["step"] = 2


@pytest.mark.parametrize(
    "spoil",
    [flip_a_value, copy_in_place_of_a_link, misdirect_a_reference, begin_another_step, go_back],
)
def test_the_judge_notices_one_change(path, spoil):
    with h5py.File(path, "w") as file:
        for step in (1, 2, 3):
            take_step(file, SEED, step)
    with contextlib.closing(Judge(SEED)) as judge:
        judge.accept(look(path), 3, 3)
        with h5py.File(path, "a") as file:
            spoil(file)
        with pytest.raises(BrokenPromiseError, match="lost" if spoil is go_back else "misread"):
            judge.accept(look(path), 3, 3)


def test_the_script_leaves_no_undefined_value_for_the_judge_to_compare(path):
    with h5py.File(path, "w") as file:
        lay_out(file)
        file["frames"].resize(20, axis=0)
        file["frames"][:] = 1
        file["frames"].resize(0, axis=0)  # which frees a place for /weights
        weights = file["weights"]
        weights[-1] = 2
        assert (weights[:-1] == weights.fillvalue).all()
