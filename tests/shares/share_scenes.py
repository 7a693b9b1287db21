"""Runs the variants of a test side by side, so that their long waits overlap.

A test that is marked `@side_by_side` gets a Scene as its first argument. Where it says `yield`, the
other variants catch up. `yield action` also has the action called, once for all of them.
"""

import functools
import inspect
import uuid

import pytest
from share_hosts import Host


class Scene:
    """A new folder on the share, and the hosts `here`, `other` and `server` that see it."""

    def __init__(self, share):
        self.share = share
        self._name = uuid.uuid4().hex[:8]
        self._hosts = []
        (share.here / self._name).mkdir()

    def _host(self, name):
        self._hosts.append(Host(name, getattr(self.share, name) / self._name / "data.h5"))
        return self._hosts[-1]

    @functools.cached_property
    def here(self):
        return self._host("here")

    @functools.cached_property
    def other(self):
        return self._host("other")

    @functools.cached_property
    def server(self):
        if self.share.server is None:
            pytest.skip("no server's disk to reach")
        return self._host("server")

    def close(self):
        """Ends every process, and gives the logs."""
        return "".join(host.close() for host in self._hosts)


def _steps(test, scene, parameters):
    yield from test(scene, **parameters) or ()


def _play(test, share, variants):
    """Gives for each variant its exception or None, and its logs."""
    scenes = {name: Scene(share) for name in variants}
    running = {name: _steps(test, scenes[name], variants[name]) for name in variants}
    errors = {}
    try:
        while running:
            actions = set()
            for name, steps in list(running.items()):
                try:
                    actions.add(next(steps))
                except StopIteration:
                    del running[name]
                except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
                    errors[name] = error
                    del running[name]
            for action in actions - {None}:
                action()
    finally:
        if share.stopped:
            share.start()
        logs = {name: scene.close() for name, scene in scenes.items()}
    return {name: (errors.get(name), logs[name]) for name in variants}


def side_by_side(test):
    """The first variant that pytest runs plays all that are selected. Each reports its own end."""
    outcomes = {}

    def report(share, request, **_parameters):
        if request.node.name not in outcomes:
            variants = {
                item.name: item.callspec.params if hasattr(item, "callspec") else {}
                for item in request.session.items
                if getattr(item, "function", None) is report
            }
            outcomes.update(_play(test, share, variants))
        error, logs = outcomes.pop(request.node.name)
        print(logs)  # pytest shows them if the test failed
        if error:
            raise error

    names = ["share", "request", *list(inspect.signature(test).parameters)[1:]]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    report.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return report
