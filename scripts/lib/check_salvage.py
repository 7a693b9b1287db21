"""See scripts/check-salvage."""

import argparse
import itertools
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from salvage_programs import MANY, ONE, TWO, Program, identify, rows_in

MODES = ("repair", "--guess", "--like")
STRUCTURES = {
    "Zeroed list of a group": rb"TREE\0|SNOD\x01|HEAP\0|FRHP\0|FHIB\0|FHDB\0|BT(HD|IN|LF)\0\x05",
    "Zeroed node of an index": rb"TREE\x01|EA(HD|IB|SB|DB)\0|FA(HD|DB)\0",
}
WIPED = 28  # bytes, the size of the smallest structure
Row = tuple[int, int]


@dataclass
class Outcome:
    """What stock h5py reads, but for the rows that are named as lost."""

    proved: set[Row] = field(default_factory=set)
    inferred: set[Row] = field(default_factory=set)
    misplaced: int = 0  # inferred rows that are wrong
    faults: list[str] = field(default_factory=list)


def listed(dataset: h5py.Dataset, name: str) -> set[int]:
    pairs = np.reshape(dataset.attrs.get(f"h5writerd_{name}", np.zeros(0, int)), (-1, 2))
    return {i for first, last in pairs for i in range(first, last + 1)}


def judge_dataset(program: Program, dataset: h5py.Dataset, outcome: Outcome) -> None:
    missing, inferred = listed(dataset, "missing"), listed(dataset, "inferred")
    found = {i: identify(row.tobytes()) for i, row in enumerate(dataset[:]) if i not in missing}
    owners = Counter(row[0] for row in found.values() if row).most_common(1)
    # Where the name is gone, the rows must still be those of one dataset, in their places.
    unnamed = dataset.name.startswith(("/lost+found/", "/old"))
    for number, row in found.items():
        right = row is not None and row[1] == number
        if row is not None and unnamed:
            right &= row[0] == owners[0][0]
        elif row is not None:
            right &= row[0] < 9000 and program.path_of(row[0]) == dataset.name
        if row is not None and right:
            (outcome.inferred if number in inferred else outcome.proved).add(row)
        elif number in inferred:
            outcome.misplaced += 1
        else:
            outcome.faults.append(f"row {number} of {dataset.name} is wrong")


def judge(program: Program, path: Path, changed: bool) -> Outcome:
    outcome = Outcome()

    def visit(_: str, node: object) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim == 2:
            judge_dataset(program, node, outcome)

    try:
        with h5py.File(path) as file:
            file.visititems(visit)
    except (OSError, KeyError, RuntimeError) as error:
        if changed:
            outcome.faults.append(f"h5py fails: {error}")
    return outcome


def salvage(
    ctl: Path, program: Program, path: Path, options: list[str], judged: dict[bytes, Outcome]
) -> Outcome:
    """`judged` has the outcomes of other options, which often leave the same bytes."""
    before = path.read_bytes()
    result = subprocess.run([ctl, "repair", path, *options], capture_output=True, text=True)
    changed = Path(f"{path}.undo").exists()
    if (after := path.read_bytes()) not in judged:
        judged[after] = judge(program, path, changed)
    outcome = replace(judged[after], faults=list(judged[after].faults))
    if result.returncode not in (0, 1) or result.stderr or "crashes" in result.stdout:
        outcome.faults.append(f"repair fails: {result.stdout}{result.stderr}")
    if changed:
        subprocess.run([ctl, "repair", path, "--undo"], capture_output=True, check=True)
    if path.read_bytes() != before:
        outcome.faults.append("--undo left it changed")
    return outcome


def write_healthy(program: Program, flushes: range, path: Path) -> None:
    """Another run of the program, which for one tiled dataset is a short one."""
    steps = program.steps // (10 if program.form == ONE and program.tile_rows else 1)
    program.write(str(path.with_name("good.h5")), 2, steps, flushes, kill=False)


def kills(program: Program, chance: random.Random, path: Path) -> Iterator[tuple[str, bytes]]:
    rare = program.steps // chance.randrange(3, 6)
    for kind, flushes in {
        "no flush": range(0),
        "one flush at the start": range(1),
        "rare flushes": range(0, program.steps, rare),
    }.items():
        steps = chance.randrange(program.steps // 2, program.steps)
        writer = replace(program, traps=program.traps and len(flushes) > 0)  # which flush
        writer.write(str(path), 1, steps, flushes, kill=True)
        write_healthy(writer, flushes, path)
        yield f"Killed, {kind}", path.read_bytes()


def find_structures(path: Path, chance: random.Random) -> Iterator[tuple[str, int]]:
    """Up to two of each sort of structure in the file."""
    places: dict[tuple[str, bytes], list[int]] = defaultdict(list)

    def note(_: str, node: h5py.HLObject) -> None:
        kind = "group" if isinstance(node, h5py.Group) else "dataset"
        sort = b"%d" % node.name.count("/")
        places[f"Zeroed header of a {kind}", sort].append(h5py.h5o.get_info(node.id).addr)

    with h5py.File(path) as file:
        note("", file)
        places["Zeroed header of a group", b"root"] = places.pop(("Zeroed header of a group", b"1"))
        file.visititems(note)
    content = path.read_bytes()
    for kind, pattern in STRUCTURES.items():
        for match in re.finditer(pattern, content):
            places[kind, content[match.start() :][:6]].append(match.start())
    yield "Zeroed superblock", 0
    for (kind, _), addresses in places.items():
        for address in sorted({addresses[0], chance.choice(addresses)}):
            yield kind, address


def wounds(program: Program, chance: random.Random, path: Path) -> Iterator[tuple[str, bytes]]:
    program.write(str(path), 1, program.steps, range(0), kill=False)
    write_healthy(program, range(0), path)
    whole = path.read_bytes()
    structures = list(find_structures(path, chance))

    def zeroed(start: int, size: int) -> bytes:
        return (whole[:start] + bytes(size) + whole[start + size :])[: len(whole)]

    for _ in range(2):
        yield "Cut short", whole[: int(len(whole) * chance.uniform(0.2, 0.98))]
    yield "Zeroed first 4 KiB", zeroed(0, 4096)
    for kind, address in structures:
        yield kind, zeroed(address, WIPED)


def try_program(
    ctl: Path, program: Program, chance: random.Random, folder: Path
) -> Iterator[tuple[str, int, list[Outcome]]]:
    path, good = folder / "broken.h5", folder / "good.h5"
    for damages in (kills, wounds):
        for kind, content in damages(program, chance, path):
            path.write_bytes(content)
            present = {row for row in rows_in(content) if row[0] < 9000}
            judged: dict[bytes, Outcome] = {}
            outcomes = [
                salvage(ctl, program, path, options, judged)
                for options in ([], ["--guess"], ["--like", str(good)])
            ]
            if outcomes[0].inferred or outcomes[0].misplaced:
                outcomes[0].faults.append("rows were inferred unasked")
            for outcome in outcomes:
                outcome.proved = outcome.proved & present
                outcome.inferred = outcome.inferred & present
                if unlisted := outcome.proved - outcomes[0].proved:
                    outcome.faults.append(f"{len(unlisted)} rows are neither proved nor listed")
            yield kind, len(present), outcomes


def print_table(totals: dict[tuple[str, str], Counter[str]]) -> None:
    print(
        "| Damage | Program | Files | Rows in them | `repair` | `--guess` | `--like` | Misplaced |"
    )
    print("|---" * 8 + "|")
    for (kind, form), counts in totals.items():
        shares = [f"{1000 * counts[mode] // counts['rows'] / 10:g}%" for mode in MODES]
        misplaced = ", ".join(f"{counts[f'misplaced {mode}']:,}" for mode in MODES[1:])
        cells = [kind, form, f"{counts['files']:,}", f"{counts['rows']:,}", *shares, misplaced]
        print(f"| {' | '.join(cells)} |")


def try_case(
    arguments: argparse.Namespace, case: tuple[int, str, str, bool]
) -> list[tuple[tuple[str, str], Counter[str]]]:
    """The counts of each damaged file of one program, under its line of the table."""
    chance = random.Random(str(case))
    program = Program.draw(chance, *case[1:])
    results = []
    with tempfile.TemporaryDirectory() as folder:
        trials = try_program(arguments.build / "h5writerctl", program, chance, Path(folder))
        for kind, present, outcomes in trials:
            counts = Counter(files=1, rows=present)
            for mode, outcome in zip(MODES, outcomes, strict=True):
                counts[mode] = len(outcome.proved | outcome.inferred)
                counts[f"misplaced {mode}"] = outcome.misplaced
                if outcome.faults:
                    counts["faults"] += 1
                    print(f"FAULT: seed {case[0]}, {kind}, {mode}, {program}: {outcome.faults[0]}")
            if arguments.keep and (counts["faults"] or counts["--like"] < 0.9 * present):
                name = "-".join(map(str, (*case, len(results)))).replace(" ", "-")
                kept = shutil.copytree(folder, arguments.keep / name)
                print(f"{kept}: {kind}, {program}: {dict(+counts)}")
            results.append(((kind, program.form if kind.startswith("Killed") else "all"), counts))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-salvage")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder for the files that lose rows or fail")
    arguments = parser.parse_args()
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    everything: Counter[str] = Counter()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    cases = itertools.product(seeds, (ONE, TWO, MANY), ("earliest", "latest"), (False, True))
    with ProcessPoolExecutor() as pool:
        for line, counts in itertools.chain(*pool.map(partial(try_case, arguments), cases)):
            totals[line].update(counts)
            everything.update(counts)
    faults = everything["faults"]
    print_table({**dict(sorted(totals.items())), ("All", "all"): everything})
    print(f"\nRepairs that left a wrong row unlisted, or had another fault: {faults}")
    return 1 if faults or everything["--like"] < 0.9 * everything["rows"] else 0


if __name__ == "__main__":
    sys.exit(main())
