"""The client uses nothing that Windows or macOS lacks, as far as mypy can tell."""

import re
import sys

import pytest

import harness

# mypy cannot see that Windows never gets here: to the modules for a local daemon, since paths are
# refused, and to two names that are used only after a look with hasattr.
NOT_ON_WINDOWS = re.compile(
    r'.*(/(runtime|private_daemon|daemons)\.py:|no attribute "(AF_UNIX|sendmsg)").*\[attr-defined\]'
)


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_the_types_hold(platform):
    options = "--platform", platform, "--cache-dir", f"build-wine/mypy-{platform}"
    mypy = sys.executable, "-m", "mypy", *options, "client/python"
    result = harness.run(*mypy, cwd=harness.ROOT, status=None, timeout=600)
    *errors, summary = result.stdout.splitlines()
    assert "source files" in summary, result
    assert [e for e in errors if not (platform == "win32" and NOT_ON_WINDOWS.fullmatch(e))] == []
