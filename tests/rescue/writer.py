"""An h5py writer that appends rows and flushes each, run once for each write at which it can die.

usage: writer.py FOLDER FORMAT COMPRESSION TILE_ROWS START STOP

It needs kill_before_write.c preloaded. The first START rows come from an earlier, clean run.
FOLDER/N.h5 is what a kill before write N leaves; the last file is that of a run to the end.
"""

import itertools
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np

WIDTH = 256
PATTERN = np.random.default_rng(1).integers(1, 17, WIDTH).astype("f4")


def row(i):
    return PATTERN + 32 * i


def append(path, form, compression, tile_rows, stop):
    with h5py.File(path, "a", libver=None if form == "default" else "latest") as file:
        if "x" not in file:
            file.create_dataset(
                "x",
                (0, WIDTH),
                "f4",
                maxshape=(None, WIDTH),
                chunks=(tile_rows, WIDTH),
                compression=None if compression == "plain" else compression,
            )
        x = file["x"]
        if form == "swmr":
            file.swmr_mode = True
        for i in range(len(x), stop):
            x.resize(i + 1, axis=0)
            x[i] = row(i)
            file.flush()


def main(folder, form, compression, tile_rows, start, stop):
    earlier = Path(folder, "earlier")
    append(earlier, form, compression, int(tile_rows), int(start))
    for fatal in itertools.count(1):
        path = Path(folder, f"{fatal}.h5")
        if int(start) > 0:
            shutil.copy(earlier, path)
        if (pid := os.fork()) == 0:
            os.environ["KILL_BEFORE_WRITE"] = str(fatal)
            append(path, form, compression, int(tile_rows), int(stop))
            os._exit(0)
        if not os.WIFSIGNALED(status := os.waitpid(pid, 0)[1]):
            return os.WEXITSTATUS(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
