"""One producer's durable writes, beside fio and the peers, and over each transport."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench.measure import GB, KIB, MB, MIB, Bench, Chunk, Run, cpu_seconds, fio, noise, serve
from bench.report import Rate, Report, number
from bench.writers import PEERS, Put, Submit, Writer
from tests import harness

PUT, SUBMIT, FROM_C = "h5writerd put", "h5writerd submit", "h5writerd from C"
FIO, BEST_FIO = "fio, a sync for each", "best fio"
PIPELINED = harness.BUILD / "bench" / "pipelined"
# A writer begins no further chunk after this long, or the slowest would take most of the time.
RUN_SECONDS = 1.0
FIO_SIZES, FIO_DEPTHS = (MIB, 4 * MIB, 16 * MIB), (1, 4, 16)

Field = dict[str, Callable[[Path], Run]]


def chunks_of(size: int) -> list[Chunk]:
    return [noise(size, seed) for seed in range(4)]


def write(writer: Writer, chunks: Sequence[Chunk], count: int) -> float:
    """Chunks per second, not counting the opening and closing."""
    started = time.perf_counter()
    for index in range(count):
        writer.put(index, chunks[index % len(chunks)])
    writer.flush()
    seconds = time.perf_counter() - started
    writer.close()
    return count / seconds


def write_for_a_while(writer: Writer, chunks: Sequence[Chunk], count: int, *daemon: int) -> Run:
    """Writes up to `count` chunks. The opening and closing do not count."""
    cpu_before, started, done = cpu_seconds(*daemon), time.perf_counter(), 0
    while done < count and time.perf_counter() - started < RUN_SECONDS:
        writer.put(done, chunks[done % len(chunks)])
        done += 1
    writer.flush()
    seconds = time.perf_counter() - started
    run = Run(done * chunks[0].nbytes, seconds, cpu_seconds(*daemon) - cpu_before)
    writer.close()
    return run


def write_peer(kind: type[Writer], chunks: Sequence[Chunk], count: int, folder: Path) -> Run:
    return write_for_a_while(kind(folder / "data", count, len(chunks[0])), chunks, count)


def write_ours(
    kind: type[Put],
    chunks: Sequence[Chunk],
    count: int,
    folder: Path,
    scheme: str = "unix",
    arguments: Sequence[object] = (),
    **options: Any,
) -> Run:
    with serve(folder / "data", *arguments) as daemon:
        writer = kind(daemon.address(scheme), count, len(chunks[0]), **options)
        run = write_for_a_while(writer, chunks, count, daemon.pid)
        committed = harness.ctl_json("status", "--store", daemon.store)["committed"]
        assert committed * chunks[0].nbytes == run.size
        daemon.stop()
    return run


def write_fio(bench: Bench, size: int, depth: int, folder: Path, sync_each: bool = False) -> Run:
    options = ["--rw=write", f"--bs={size}", f"--size={bench.volume}", "--end_fsync=1"]
    options += [f"--runtime={RUN_SECONDS * 1000:.0f}ms", f"--fdatasync={int(sync_each)}"]
    if bench.in_memory:  # where allocating is half of the work, and fio would not time it
        options.append("--fallocate=none")
    return fio(folder / "data", "write", *options, depth=depth)


def sweep_fio(bench: Bench) -> tuple[int, int]:
    """The size and depth at which fio writes fastest. They then race like any contender, since
    the best of several noisy runs is too high a figure."""

    def rate(setting: tuple[int, int]) -> float:
        with bench.scratch() as folder:
            return write_fio(bench, *setting, folder).rate

    depths = (1,) if bench.in_memory or bench.quick else FIO_DEPTHS  # tmpfs has no queue
    return max(itertools.product(FIO_SIZES, depths), key=rate)


def pipeline(daemon: harness.Daemon, first: int, count: int) -> float:
    """Seconds in which the C client commits those 4 KiB chunks to the dataset x."""
    return float(harness.run(PIPELINED, daemon.address(), first, count, timeout=3600).stdout)


def write_from_c(count: int, folder: Path) -> Run:
    with serve(folder / "data") as daemon:
        cpu_before = cpu_seconds(daemon.pid)
        seconds = pipeline(daemon, 0, count)
        run = Run(count * 4 * KIB, seconds, cpu_seconds(daemon.pid) - cpu_before)
        assert harness.ctl_json("status", "--store", daemon.store)["committed"] == count
    return run


def field(bench: Bench, size: int, count: int) -> Field:
    chunks = chunks_of(size)
    return {
        FIO: partial(write_fio, bench, size, 1, sync_each=True),
        PUT: partial(write_ours, Put, chunks, count),
        SUBMIT: partial(write_ours, Submit, chunks, count),
        **{name: partial(write_peer, kind, chunks, count) for name, kind in PEERS.items()},
    }


def in_megabytes(rates: dict[str, Rate], size: int) -> dict[str, Rate]:
    return {name: Rate([each * size / MB for each in rate.samples]) for name, rate in rates.items()}


def add_runs(
    report: Report, title: str, runs: Mapping[str, list[Run]], unit: str = "MB/s", size: int = MB
) -> dict[str, Rate]:
    """Adds their table, and returns their rates, in `size` bytes a second."""
    rates = {name: Rate([run.rate / size for run in each]) for name, each in runs.items()}
    rows = []
    for name, rate in rates.items():
        cpu = median(run.cpu_seconds / run.size * GB for run in runs[name])
        rows.append((name, number(rate.median), rate.spread, number(cpu)))
    report.add_table([title, f"Median, {unit}", "Range", "CPU s/GB"], rows)
    return rates


def places(bench: Bench) -> Iterator[tuple[Bench, str]]:
    """The disk, and then tmpfs, where no disk hides how writers differ. Each has the words that
    begin the names of its tables and figures."""
    yield bench, ""
    with bench.on_tmpfs() as in_memory:
        if in_memory is not None:
            yield in_memory, "On tmpfs: "


def race_bulk(bench: Bench, report: Report, prefix: str, size: int) -> dict[str, Rate]:
    best = sweep_fio(bench)
    contenders = {BEST_FIO: partial(write_fio, bench, *best)}
    runs = bench.rounds(contenders | field(bench, size, bench.volume // size))
    rates = add_runs(report, f"{prefix}{size // MIB} MiB chunks", runs)
    report.add_text(f"The best fio had writes of {best[0] // MIB} MiB, {best[1]} at a time.")
    return rates


def fastest(rates: dict[str, Rate], kind: str = "") -> str:
    """The fastest of the peers whose names begin with `kind`."""
    return max((name for name in PEERS if name.startswith(kind)), key=lambda n: rates[n].median)


def ceiling(rates: dict[str, Rate]) -> str:
    return max(BEST_FIO, FIO, key=lambda name: rates[name].median)


def large(bench: Bench) -> Report:
    """64 MiB chunks, beside fio and the peers"""
    report = Report()
    for place, prefix in places(bench):
        rates = race_bulk(place, report, prefix, 64 * MIB)
        report.ratio(rates, PUT, ceiling(rates), 0.95, prefix)
        report.ratio(rates, SUBMIT, ceiling(rates), 0.95, prefix)
    return report


def medium(bench: Bench) -> Report:
    """1 MiB chunks, likewise"""
    report = Report()
    for place, prefix in places(bench):
        rates = race_bulk(place, report, prefix, MIB)
        report.ratio(rates, PUT, fastest(rates), 1.5, prefix)
        report.ratio(rates, SUBMIT, fastest(rates), 2.7, prefix)
        report.ratio(rates, SUBMIT, ceiling(rates), 0.8, prefix)
    return report


def small(bench: Bench) -> Report:
    """4 KiB chunks, likewise, and from C"""
    count = bench.size(10_000, 200)
    contenders = field(bench, 4 * KIB, count)
    # The pipelined writers get more chunks, to run for about as long.
    contenders[SUBMIT] = partial(write_ours, Submit, chunks_of(4 * KIB), 10 * count)
    contenders[FROM_C] = partial(write_from_c, 10 * count)
    report = Report()
    rates = add_runs(report, "4 KiB chunks", bench.rounds(contenders), "chunks/s", 4 * KIB)
    report.ratio(rates, PUT, fastest(rates, "h5py"), 0.9)
    report.ratio(rates, SUBMIT, "h5py", 12)
    report.ratio(rates, FROM_C, "h5py", 50)
    return report


def network(bench: Bench) -> Report:
    """64 MiB chunks over the Unix socket, and TCP and TLS on loopback"""
    token, certificate, key = (bench.folder / name for name in ("token", "cert.pem", "key.pem"))
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    request = (
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
    )
    harness.run("openssl", *request.split(), "-out", certificate, "-keyout", key)
    listeners = ["--listen", "tcp://127.0.0.1:0", "--listen", "tls://127.0.0.1:0"]
    secrecy = ["--token-file", token, "--tls-cert", certificate, "--tls-key", key]
    trust: dict[str, Any] = {"token": token.read_text(), "cafile": certificate}
    ours = partial(write_ours, Put, arguments=listeners + secrecy, **trust)
    report, chunks = Report(), chunks_of(64 * MIB)
    for place, prefix in places(bench):
        put = partial(ours, chunks, place.volume // (64 * MIB))
        runs = place.rounds(
            {name: partial(put, scheme=name.lower()) for name in ("Unix", "TCP", "TLS")}
        )
        rates = add_runs(report, f"{prefix}64 MiB chunks, put", runs)
        report.ratio(rates, "TCP", "Unix", 0.8, prefix)
        report.ratio(rates, "TLS", "TCP", 0.5, prefix)
    return report
