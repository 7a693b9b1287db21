"""An ordinary h5py program, which knows nothing of h5writerd. crash_campaign.py crashes it.

usage: ordinary_script.py FILE LIBVER SEED [STEPS]

It goes on from the step that the file is at, and prints each step whose flush or close has
returned. What a step writes follows from the seed and its number.
"""

import itertools
import sys

import h5py
import numpy as np

MIB = 1 << 20
FRAME = MIB // 4
RECENT = 30  # an older item is deleted, unless its number is a multiple of this


def lay_out(file):
    file.create_group("items")
    file.create_group("aliases")
    growing = {"shape": (0,), "maxshape": (None,), "chunks": (64,)}
    file.create_dataset("notes", dtype=h5py.string_dtype(), **growing)
    file.create_dataset("keepers", dtype=h5py.ref_dtype, **growing)
    file.create_dataset("loss", dtype="f8", compression="gzip", **growing)
    file.create_dataset("frames", (0, FRAME), "u4", maxshape=(None, FRAME), chunks=(1, FRAME))
    # Contiguous, so overwritten in place. Without a fill value, libhdf5 would leave in the
    # unwritten rows whatever their place held before.
    file.create_dataset("weights", (12, FRAME), "u4", fillvalue=7)


def append(dataset, rows):
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows


def add_item(file, step, chance):
    item = file["items"].create_group(str(step))
    item.create_dataset(
        "tokens", data=chance.integers(0, 500, chance.integers(1, 9000)), compression="gzip"
    )
    item["text"] = f"Schritt {step}: " + "ü" * chance.integers(3000)
    item.attrs["title"] = f"item {step}"
    item.attrs["source"] = item["tokens"].ref
    item.attrs["loss"] = file["loss"].regionref[-1:]
    file["aliases"][str(step)] = item["tokens"]
    file.pop("latest", None)
    file["latest"] = h5py.SoftLink(item.name)
    if step % RECENT == 0:
        append(file["keepers"], [item.ref])
    elif step > RECENT:
        del file["items"][str(step - RECENT)], file["aliases"][str(step - RECENT)]


def take_step(file, seed, step):
    chance = np.random.default_rng([seed, step])

    def noise(rows):
        return chance.integers(0, 1 << 32, (rows, FRAME), "u4")

    if step == 1:
        lay_out(file)
    file.attrs["step"] = step
    append(file["loss"], chance.random(5))
    append(file["notes"], [f"note {step} " * chance.integers(1, 20)])
    add_item(file, step, chance)
    luck = chance.random()
    if luck < 0.03:
        append(file["frames"], noise(chance.integers(1, 11)))
    elif luck < 0.05:
        rows = chance.integers(1, 13)
        file["weights"][-rows:] = noise(rows)
    elif luck < 0.06:
        file["frames"].resize(max(0, len(file["frames"]) - 3), axis=0)


def say(event, step):
    sys.stdout.write(f"{event} {step}\n")
    sys.stdout.flush()


def main(path, libver, seed, steps=None):
    say("opening", 0)
    file = h5py.File(path, "a", libver=libver)
    done = int(file.attrs.get("step", 0))
    say("opened", done)
    for step in itertools.islice(itertools.count(done + 1), steps):
        take_step(file, seed, step)
        if step % 150:
            file.flush()
            say("flushed", step)
        else:
            file.close()
            say("flushed", step)
            file = h5py.File(path, "a", libver=libver)
            say("opened", step)
    file.close()


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
