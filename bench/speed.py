"""One producer's durable writes, beside fio and the peers, and over each transport."""

import secrets
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.measure import KIB, MB, MIB, Bench, Chunk, Contender, fio, noise, serve
from bench.report import Rate, Report
from bench.writers import PEERS, Put, Submit, Writer
from tests import harness

PUT, SUBMIT, FROM_C = "h5writerd put", "h5writerd submit", "h5writerd from C"
PIPELINED = harness.BUILD / "bench" / "pipelined"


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


def write_peer(kind: type[Writer], chunks: Sequence[Chunk], count: int, folder: Path) -> float:
    return write(kind(folder / "data", count, len(chunks[0])), chunks, count)


def write_ours(kind: type[Put], chunks: Sequence[Chunk], count: int, folder: Path) -> float:
    with serve(folder / "data") as daemon:
        rate = write(kind(daemon.address(), count, len(chunks[0])), chunks, count)
        assert harness.ctl_json("status", "--store", daemon.store)["committed"] == count
        daemon.stop()
    return rate


def write_fio(size: int, count: int, folder: Path) -> float:
    options = ["--rw=write", f"--bs={size}", f"--size={size * count}", "--fdatasync=1"]
    return fio(folder / "data", "write", *options, "--end_fsync=1") / size


def pipeline(daemon: harness.Daemon, first: int, count: int) -> float:
    """Seconds in which the C client commits those 4 KiB chunks to the dataset x."""
    return float(harness.run(PIPELINED, daemon.address(), first, count, timeout=3600).stdout)


def write_from_c(count: int, folder: Path) -> float:
    with serve(folder / "data") as daemon:
        seconds = pipeline(daemon, 0, count)
        assert harness.ctl_json("status", "--store", daemon.store)["committed"] == count
    return count / seconds


def field(size: int, count: int) -> dict[str, Contender]:
    chunks = chunks_of(size)
    return {
        "fio": partial(write_fio, size, count),
        PUT: partial(write_ours, Put, chunks, count),
        SUBMIT: partial(write_ours, Submit, chunks, count),
        **{name: partial(write_peer, kind, chunks, count) for name, kind in PEERS.items()},
    }


def in_megabytes(rates: dict[str, Rate], size: int) -> dict[str, Rate]:
    return {name: Rate([each * size / MB for each in rate.samples]) for name, rate in rates.items()}


def fastest_peer(rates: dict[str, Rate]) -> str:
    return max(PEERS, key=lambda name: rates[name].median)


def large(bench: Bench) -> Report:
    """64 MiB chunks, beside fio and the peers"""
    rates = in_megabytes(bench.race(field(64 * MIB, bench.volume // (64 * MIB))), 64 * MIB)
    report = Report()
    report.add_rates("64 MiB chunks", "MB/s", rates)
    report.ratio(rates, PUT, "fio", 0.9)
    report.ratio(rates, PUT, fastest_peer(rates), 2.5)
    return report


def medium(bench: Bench) -> Report:
    """1 MiB chunks, likewise"""
    rates = in_megabytes(bench.race(field(MIB, bench.volume // MIB)), MIB)
    report = Report()
    report.add_rates("1 MiB chunks", "MB/s", rates)
    report.ratio(rates, PUT, fastest_peer(rates), 1.0)
    report.ratio(rates, SUBMIT, "fio", 0.8)
    report.ratio(rates, SUBMIT, fastest_peer(rates), 2.0)
    return report


def small(bench: Bench) -> Report:
    """4 KiB chunks, likewise, and from C"""
    count = bench.size(3000, 200)
    contenders = field(4 * KIB, count)
    # The pipelined writers get more chunks, to run for about as long.
    contenders[SUBMIT] = partial(write_ours, Submit, chunks_of(4 * KIB), 10 * count)
    contenders[FROM_C] = partial(write_from_c, 30 * count)
    rates = bench.race(contenders)
    report = Report()
    report.add_rates("4 KiB chunks", "chunks/s", rates)
    for ours, target in ((PUT, 0.7), (SUBMIT, 4), (FROM_C, 15)):
        report.ratio(rates, ours, "h5py", target)
    return report


def network(bench: Bench) -> Report:
    """64 MiB chunks over the Unix socket, and TCP and TLS on loopback"""
    chunks, count = chunks_of(64 * MIB), bench.volume // (64 * MIB)
    token, certificate, key = (bench.folder / name for name in ("token", "cert.pem", "key.pem"))
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    request = (
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
    )
    harness.run("openssl", *request.split(), "-out", certificate, "-keyout", key)
    listeners = ["--listen", "tcp://127.0.0.1:0", "--listen", "tls://127.0.0.1:0"]
    secrecy = ["--token-file", token, "--tls-cert", certificate, "--tls-key", key]

    def over(scheme: str, folder: Path) -> float:
        with serve(folder / "data", *listeners, *secrecy) as daemon:
            trust = {"token": token.read_text(), "cafile": certificate}
            return write(Put(daemon.address(scheme), count, len(chunks[0]), **trust), chunks, count)

    transports = {name: partial(over, name.lower()) for name in ("Unix", "TCP", "TLS")}
    rates = in_megabytes(bench.race(transports), 64 * MIB)
    report = Report()
    report.add_rates("64 MiB chunks, put", "MB/s", rates)
    report.ratio(rates, "TCP", "Unix", 0.8)
    floor = min(1250, rates["TCP"].median / 2)
    report.at_least("TLS, MB/s (1,250, or half of TCP)", rates["TLS"].median, floor)
    return report
