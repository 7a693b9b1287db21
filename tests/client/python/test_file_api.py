"""h5writerd.File in one process: what commits, what is refused, and that it is h5py."""

import errno
import gc
import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from file_helpers import after_a_crash, kill_private_daemons, names, private_daemons, started
from h5writerd import File


def test_the_modes_are_h5pys_and_only_the_plain_file_is_left(path):
    for mode in ("r", "r+"):
        with pytest.raises(FileNotFoundError):
            File(path, mode)
    with File(path, "x") as file:
        assert isinstance(file, h5py.File)
        assert (file.filename, file.mode) == (str(path), "r+")
        file["a"] = 1
    for mode in ("x", "w-"):
        with pytest.raises(FileExistsError):
            File(path, mode)
    for mode, name in (("a", "b"), ("r+", "c")):
        with File(os.fsencode(path), mode) as file:
            file[name] = 1
    with File(path) as file:
        assert (file.mode, list(file)) == ("r", ["a", "b", "c"])
    File(path, "w").close()
    assert names(path) == []
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("mode", "options", "error"),
    [
        ("rw", {}, ValueError),
        ("a", {"fs_strategy": "page"}, ValueError),
        ("w", {"colour": 1}, TypeError),
        ("w", {"libver": "none"}, KeyError),
        ("w", {"userblock_size": 100}, ValueError),
        ("w", {"driver": "core"}, h5writerd.Unsupported),
        ("w", {"timeout": -1}, ValueError),
    ],
)
def test_a_wrong_argument_neither_creates_nor_empties_a_file(path, mode, options, error):
    with pytest.raises(error):
        File(path, mode, **options)
    assert os.listdir(path.parent) == []
    with h5py.File(path, "w") as file:
        file["old"] = 1
    with pytest.raises(error):
        File(path, mode, **options)
    assert names(path) == ["old"]


def test_what_is_no_hdf5_file_is_refused_and_left_alone(path):
    path.write_bytes(b"text " * 1000)
    with pytest.raises(OSError):
        File(path, "a")
    assert path.read_bytes() == b"text " * 1000
    with pytest.raises(IsADirectoryError):
        File(path.parent, "w")
    with pytest.raises(FileNotFoundError):
        File(path.parent / "absent" / "x.h5", "w")
    os.mkfifo(path.parent / "pipe")
    with pytest.raises(h5writerd.Unsupported, match="regular file"):
        File(path.parent / "pipe", "w")


def test_an_error_is_an_oserror_and_ours_also_in_another_process(path):
    with pytest.raises(OSError) as raised:
        File(path, "r+")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, h5writerd.Error) and isinstance(copy, FileNotFoundError)
    assert (copy.errno, str(copy), copy.code) == (
        errno.ENOENT,
        str(raised.value),
        raised.value.code,
    )


FLUSHES = {
    "file": lambda file, dataset: file.flush(),
    "dataset": lambda file, dataset: dataset.flush(),
    "dataset.file": lambda file, dataset: dataset.file.flush(),
    "h5f": lambda file, dataset: h5py.h5f.flush(dataset.id),
    "close": lambda file, dataset: dataset.file.close(),
    "another File": lambda file, dataset: File(file.filename, "a").close(),
}


@pytest.mark.parametrize("flush", FLUSHES)
def test_a_flush_commits_the_whole_file_and_nothing_later(path, flush):
    file = File(path, "w")
    file["other"] = np.arange(5)
    dataset = file.create_dataset("x", data=np.arange(1000), chunks=(10,))
    FLUSHES[flush](file, dataset)
    if file:
        file["late"] = np.zeros(100_000)
    assert after_a_crash(path, file) == ["other", "x"]
    with h5py.File(path) as stock:
        assert np.array_equal(stock["x"], np.arange(1000))


def test_a_new_file_is_valid_at_once_and_an_old_one_stays_until_the_first_commit(path):
    assert after_a_crash(path, File(path, "w")) == []
    with File(path, "a") as file:
        file["old"] = 1
    file = File(path, "w")
    file["new"] = np.zeros(100_000)
    assert after_a_crash(path, file) == ["old"]


def test_a_file_that_is_never_closed_commits_when_its_last_object_goes(path):
    dataset = File(path, "w").create_dataset("x", (4,), "i4")
    dataset[:] = 7
    with pytest.raises(BlockingIOError):
        h5py.File(path)
    with File(path, "a") as again:
        assert again["x"][0] == 7
    dataset[0] = 8
    del dataset
    with h5py.File(path) as stock:
        assert list(stock["x"]) == [8, 7, 7, 7]


def test_a_property_list_that_is_kept_does_not_keep_the_file(path):
    with File(path, "w") as file:
        kept = file.id.get_access_plist()
        file["x"] = 1
    assert kept.valid and names(path) == ["x"]


def test_a_transaction_commits_on_entry_and_at_its_end_only(path):
    file = File(path, "w")
    with file.transaction():
        file["whole"] = 1
    file["before"] = 1
    with pytest.raises(h5writerd.Unavailable), file.transaction():
        with file.transaction():
            file["half"] = 1
        file.flush()
        file["half"].flush()
        File(path, "a").close()
        for close in (file.close, file["half"].file.close):
            with pytest.raises(h5writerd.Rejected, match="inside a transaction"):
                close()
        kill_private_daemons()
    assert not file
    File(path).close()
    assert names(path) == ["before", "whole"]


def test_the_end_of_a_transaction_is_durable(path):
    file = File(path, "w")
    with file.transaction():
        file["whole"] = 1
    assert after_a_crash(path, file) == ["whole"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_discards_a_transaction_and_closes_every_handle(path, error):
    file, other = File(path, "w"), File(path, "a")
    kept = other.create_dataset("kept", data=np.ones(100_000))
    with pytest.raises(error), file.transaction():
        kept[:] = 2
        file["half"] = np.zeros(1_000_000)
        raise error
    assert not (file or other or kept)
    with h5py.File(path) as stock:
        assert list(stock) == ["kept"] and (stock["kept"][:] == 1).all()


def test_a_transaction_whose_inner_block_failed_does_not_pass_for_committed(path):
    file = File(path, "w")
    with pytest.raises(h5writerd.Rejected, match="nothing of this"), file.transaction():
        file["outer"] = 1
        with pytest.raises(KeyError), file.transaction():
            file["absent"]
    assert names(path) == []
    with File(path) as reader, pytest.raises(h5writerd.Unsupported, match="for writing"):
        reader.transaction()


def test_a_process_may_open_a_file_several_times_by_any_name(path):
    File(path, "w").close()
    (link := path.with_name("link.h5")).symlink_to(path)
    first = File(path, "w")
    first.flush()
    second = File(link, "r+", timeout=0)
    second["x"] = 1
    assert first["x"][()] == 1
    with pytest.raises(OSError, match="already open"):
        File(path, "w")
    with pytest.raises(FileExistsError):
        File(path, "x")
    first.close()
    second["half"] = 1
    with File(path, "r") as reader:
        assert list(reader) == ["half", "x"]
    assert after_a_crash(path, second) == ["x"]


def test_a_lock_of_stock_h5py_fails_at_once(path):
    File(path, "w").close()
    with h5py.File(path), pytest.raises(BlockingIOError):
        File(path, "a", timeout=None)


def test_swmr_is_refused_by_name(path):
    with File(path, "w", libver="latest") as file:
        for each in (file, file["/"].file):
            with pytest.raises(h5writerd.Unsupported, match=r"h5writerd\.open"):
                each.swmr_mode = True


def test_many_opens_share_one_daemon_and_another_takes_over_from_a_killed_one(path, runtime_dir):
    seen = set()
    for item in range(20):
        with File(path, "a") as file:
            file[f"{item:02}"] = item
        seen.update(private_daemons())
        if item == 9:
            kill_private_daemons()
    assert len(seen) == 2 and len(names(path)) == 20
    assert len(list(runtime_dir.glob("*.sock"))) == 1


def test_a_new_file_obeys_the_umask_of_the_moment(tmp_path):
    for mask in (0o022, 0o077, 0o002):
        earlier = os.umask(mask)
        try:
            File(tmp_path / f"{mask}.h5", "w").close()
        finally:
            os.umask(earlier)
        assert (tmp_path / f"{mask}.h5").stat().st_mode & 0o777 == 0o666 & ~mask


def test_threads_may_open_and_write_one_file(path):
    def write(item):
        with File(path, "a") as file:
            file[str(item)] = np.full(100, item)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(60)))
    with h5py.File(path) as stock:
        assert [stock[str(item)][-1] for item in range(60)] == list(range(60))


def test_the_garbage_collector_may_close_datasets_at_any_moment(path):
    thresholds = gc.get_threshold()
    try:
        with File(path, "w") as file:
            for item in range(150):
                gc.set_threshold(1 + item % 40, 1, 1000)
                cycle = [file.create_dataset(str(item), (50,), "i4", chunks=(10,))]
                cycle.append(cycle)
                cycle[0][:] = item  # which stays in the chunk cache until the dataset is closed
                del cycle
                file[f"direct{item}"] = np.full(50, item)
                assert gc.isenabled()
    finally:
        gc.set_threshold(*thresholds)
    with h5py.File(path) as stock:
        for item in range(150):
            assert list(stock[str(item)]) == list(stock[f"direct{item}"]) == [item] * 50


@pytest.mark.parametrize(
    "options",
    [{}, {"libver": "latest", "userblock_size": 512}, {"fs_strategy": "page", "fs_persist": True}],
    ids=str,
)
def test_random_changes_read_back_as_they_were_made(path, options):
    print("seed", seed := random.randrange(2**32))
    rng, model = np.random.default_rng(seed), {}
    file = File(path, "w", **options)
    for step in range(150):
        name = str(rng.integers(6))
        if name not in model:
            shape = rng.choice([3, 300, 3000]), rng.choice([1, 40, 400])
            model[name] = rng.random(shape)
            file.create_dataset(name, data=model[name], chunks=[None, True][step % 2])
        elif step % 7 == 0:
            del file[name], model[name]
        else:
            key = tuple(
                slice(*sorted(rng.integers(size + 1, size=2))) for size in model[name].shape
            )
            assert np.array_equal(file[name][key], model[name][key])
            file[name][key] = model[name][key] = step
        if step % 11 == 0:
            file.flush()
        if step % 47 == 0:
            file.close()
            file = File(path, "a")
    file.close()
    with h5py.File(path) as stock:
        assert stock.keys() == model.keys()
        assert all(np.array_equal(stock[name], model[name]) for name in model)


def test_a_large_block_that_is_read_and_written_back_keeps_every_change(path):
    model = np.zeros(100_000)
    with File(path, "w", rdcc_nbytes=0) as file:
        dataset = file.create_dataset("x", data=model)
        for step, between in enumerate([None, None, slice(5, 9), slice(50_000), None], 1):
            whole = dataset[:]
            if between:  # which the write of the whole must undo
                dataset[between] = -1
            whole[step * 9000] = model[step * 9000] = step
            dataset[:] = whole
            whole[step * 9000] = model[step * 9000] = 0 if step % 2 else step
            dataset[:] = whole
    with h5py.File(path) as stock:
        assert np.array_equal(stock["x"], model)


def test_one_call_may_move_more_than_a_frame_holds(path):
    data = np.arange(3_000_001)
    with File(path, "w") as file:
        file["x"] = data
        assert np.array_equal(file["x"], data)
    with h5py.File(path) as stock:
        assert np.array_equal(stock["x"], data)


@pytest.fixture
def linked(tmp_path):
    """Another file, whose names are also those of the files that link to it."""
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["g/x"] = [1, 2, 3]
    return tmp_path / "other.h5"


@pytest.mark.parametrize("userblock_size", [0, 1024])
def test_external_links_lead_to_the_other_file(path, linked, userblock_size):
    with File(path, "w", userblock_size=userblock_size) as file:
        file["g/x"] = [7, 8, 9]
        file["out"] = h5py.ExternalLink(linked.name, "/g")
        file["g/soft"] = h5py.SoftLink("/out/x")
        file["self"] = h5py.ExternalLink(path.name, "/g")
        file["broken"] = h5py.ExternalLink("absent.h5", "/g")
        file["circle"] = h5py.ExternalLink(path.name, "/circle")
        file.flush()
        assert list(file["out/x"]) == list(file["g"]["soft"]) == [1, 2, 3]
        assert list(file.get("out")["x"]) == [1, 2, 3]
        assert list(file["self/x"]) == [7, 8, 9]
        assert ("out/x" in file, "out/y" in file, "broken/x" in file) == (True, False, False)
        assert file.get("broken", "default") == "default"
        for name in ("broken", "circle", "out/y"):
            with pytest.raises(KeyError):
                file[name]
        file["out/y"] = 4
        file.create_group("out/z")
        file["out/x"][0] = 0
        with pytest.raises(h5writerd.Unsupported, match="external link"):
            file.copy("out/x", "copy")
    with h5py.File(path) as stock:
        assert list(stock["g"]) == ["soft", "x"] and list(stock["g/x"]) == [7, 8, 9]
        assert list(stock["out"]) == ["x", "y", "z"] and list(stock["out/x"]) == [0, 2, 3]


def virtual(file, name, source, unlimited=False):
    maxshape, rows = ((None,), slice(h5py.h5s.UNLIMITED)) if unlimited else (None, slice(None))
    layout = h5py.VirtualLayout((3,), "i8", maxshape)
    layout[rows] = h5py.VirtualSource(source, "g/x", (3,), maxshape=maxshape)[rows]
    file.create_virtual_dataset(name, layout, fillvalue=-1)


def test_a_virtual_dataset_reads_rightly_or_raises(path, linked):
    with File(path, "w") as file:
        file["g/x"] = [7, 8, 9]
        virtual(file, "inner", ".")
        virtual(file, "outer", linked)
        virtual(file, "growing", linked, unlimited=True)
        file.flush()
        assert list(file["inner"]) == [7, 8, 9]
        for read in (list, np.asarray, lambda dataset: dataset.astype("f4")[:]):
            with pytest.raises(h5writerd.Unsupported, match="virtual dataset"):
                read(file["outer"])
        with pytest.raises(h5writerd.Unsupported, match="virtual dataset"):
            len(file["growing"])
    with File(path) as file:
        with File(linked, "a"), pytest.raises(h5writerd.Unsupported, match="source"):
            file["outer"][:]
        assert list(file["outer"]) == list(file["growing"]) == [1, 2, 3]


def test_waiting_for_another_writer_does_not_stop_other_threads(path, tmp_path):
    code = (
        "import sys, h5writerd; f = h5writerd.File(sys.argv[1], 'a'); print(); input(); f['a'] = 1"
    )
    with started(sys.executable, "-uc", code, path) as writer, ThreadPoolExecutor(1) as pool:
        writer.stdout.readline()
        with pytest.raises(BlockingIOError) as raised:
            File(path, "a", timeout=0.1)
        assert isinstance(raised.value, h5writerd.Unavailable)
        waiter = pool.submit(File, path, "a")
        harness.wait_for(waiter.running)
        for _ in range(10):
            File(tmp_path / "other.h5", "a").close()
        assert not waiter.done()
        writer.communicate("\n")
        with waiter.result() as file:
            assert list(file) == ["a"]
