"""Libraries that write through h5py run unchanged. scripts/check-h5py tries more of them."""

import pytest

import library_jobs


@pytest.mark.parametrize("library", ["emcee", "xarray"])
def test_a_killed_library_reads_its_file_and_goes_on(path, library):
    assert library_jobs.check(library, str(path), kills=2) >= 4
