"""The work of scripts/check-h5py."""

import os
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import harness
import library_jobs

ALLOWED_FAILURES = 25
LIBRARIES = "emcee", "xarray", "anndata", "pynwb"
KILLS = 5


def run_suite(folder, *runner):
    """Returns, for each of h5py's tests, None if it passed and otherwise the reason."""
    report = folder / "report.xml"
    report.unlink(missing_ok=True)
    pytest = "-m", "pytest", "--pyargs", "h5py", "-m", "not network", f"--junitxml={report}"
    result = harness.run(sys.executable, *runner, *pytest, cwd=folder, status=None, timeout=1800)
    if result.returncode not in (0, 1) or not report.exists():
        sys.exit(f"pytest ended with {result.returncode}:\n{result.stdout}{result.stderr}")
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        problems = [each for each in case if each.tag in ("failure", "error", "skipped")]
        reason = problems[0].get("message", "").partition("\n")[0] if problems else None
        outcomes[f"{case.get('classname')}.{case.get('name')}"] = reason
    return outcomes


def check_suite(folder):
    passing = [name for name, reason in run_suite(folder).items() if reason is None]
    ours = run_suite(folder, "-m", "h5writerd")
    reasons = {name: ours.get(name, "it did not run") for name in passing}
    failures = {name: reason for name, reason in reasons.items() if reason is not None}
    for name, reason in failures.items():
        print(f"{name}\n    {reason[:150]}")
    print(f"{len(failures)} of the {len(passing)} tests that h5py passes fail under h5writerd")
    return bool(passing) and len(failures) <= ALLOWED_FAILURES


def check_libraries(folder):
    for library in LIBRARIES:
        name = "session.nwb" if library == "pynwb" else f"{library}.h5"
        steps = library_jobs.check(library, str(folder / name), KILLS)
        print(
            f"{library}: read its file after each of {KILLS} kills, with {steps} steps in the end"
        )
    return True


def main():
    checks = {"suite": check_suite, "libraries": check_libraries}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["H5WRITERD_DAEMON"] = str(harness.DAEMON)
        os.environ["H5WRITERD_RUNTIME_DIR"] = folder
        passed = [checks[part](Path(folder)) for part in sys.argv[1:]]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
