"""The package's logger."""

from __future__ import annotations

import logging

from h5writerd._wire import Json

log = logging.getLogger("h5writerd")


def report_notices(reply: Json) -> None:
    """Logs what the daemon wants its user to know."""
    for notice in reply.get("notices") or ():
        log.warning("%s", notice)
