"""Measures h5writerd against its targets, beside its peers."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bench import (
    clusters,
    crowd,
    disorder,
    faults,
    folder,
    journal,
    model,
    odd_shapes,
    page,
    reading,
    salvage,
    scale,
    soak,
    speed,
)
from bench.measure import MIB, Bench, SkippedError, choose_volume
from bench.report import Report
from tests import harness

ROWS: dict[str, Callable[[Bench], Report]] = {
    "large": speed.large,
    "medium": speed.medium,
    "small": speed.small,
    "network": speed.network,
    "producers": crowd.producers,
    "connections": crowd.connections,
    "many-files": folder.many_files,
    "live-reader": crowd.live_reader,
    "h5py-append": journal.append,
    "h5py-fill": journal.fill,
    "h5py-reopen": journal.reopen,
    "h5py-giant": journal.transaction,
    "read-back": reading.read_back,
    "slices": reading.slices,
    "compression": model.compression,
    "half-floats": model.half_floats,
    "giant-chunk": scale.giant_chunk,
    "many-chunks": scale.many_chunks,
    "ten-million": scale.ten_million,
    "many-datasets": scale.many_datasets,
    "odd-shapes": odd_shapes.odd_shapes,
    "dask": clusters.dask_chunks,
    "shuffled": disorder.shuffled,
    "sparse-rows": disorder.sparse_rows,
    "replaced": disorder.replaced_ragged,
    "terabytes": scale.terabytes,
    "salvage": salvage.scan,
    "faults": faults.compare,
    "soak": soak.soak,
}


def parse_arguments() -> argparse.Namespace:
    listing = (f"  {name:15}{(row.__doc__ or '').splitlines()[0]}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all but soak")
    parser.add_argument("--dir", type=Path, default=harness.BUILD, help="a folder on the disk")
    parser.add_argument("--repeats", type=int, default=5, help="rounds of each comparison")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="small sizes, to see that rows run")
    mode.add_argument("--write", action="store_true", help="put tables and chart in docs/")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]!r}; there are {', '.join(ROWS)}")
    if not arguments.dir.is_dir():
        parser.error(f"--dir {arguments.dir} is not a folder")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    return arguments


def run_row(name: str, volume: int, arguments: argparse.Namespace) -> Report:
    with contextlib.ExitStack() as cleanup:
        runtime = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="h5w-"))
        os.environ["H5WRITERD_RUNTIME_DIR"] = runtime
        place = cleanup.enter_context(tempfile.TemporaryDirectory("-bench", dir=arguments.dir))
        repeats = 1 if arguments.quick else arguments.repeats
        return ROWS[name](Bench(Path(place).resolve(), arguments.quick, repeats, volume))


def main() -> int:
    arguments = parse_arguments()
    volume = 128 * MIB if arguments.quick else choose_volume(arguments.dir)
    print(f"In {arguments.dir}, {volume // MIB} MiB a run, on {os.cpu_count()} cores.\n")
    missed, broken = [], []
    for name in arguments.rows or [name for name in ROWS if name != "soak"]:
        print(f"## {name}\n", flush=True)
        started = time.monotonic()
        try:
            report = run_row(name, volume, arguments)
        except SkippedError as reason:
            print(f"Skipped: {reason}.\n")
            continue
        except Exception:  # the other rows are still worth their figures
            traceback.print_exc()
            broken.append(name)
            continue
        print(f"{report.markdown()}\n({time.monotonic() - started:.0f} s)\n", flush=True)
        missed += [name] * report.missed
        if arguments.write:
            page.update(name, report)
    if missed:
        print(f"Short of a target{' (quick sizes)' * arguments.quick}: {', '.join(missed)}")
    if broken:
        print(f"Failed to run: {', '.join(broken)}")
    return 1 if broken or (missed and not arguments.quick) else 0


if __name__ == "__main__":
    sys.exit(main())
