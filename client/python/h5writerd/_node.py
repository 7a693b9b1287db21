"""What groups and datasets have in common."""

from __future__ import annotations

from h5writerd._attrs import Attributes
from h5writerd._client.client import Client


class Node:
    """A name in a store. Its path has no leading slash, so the root's is empty."""

    def __init__(self, client: Client, path: str = "") -> None:
        self._client = client
        self._path = path

    def __bool__(self) -> bool:
        """False once the store is closed, as in h5py."""
        return not self._client.session.closed

    @property
    def name(self) -> str:
        return f"/{self._path}"

    @property
    def attrs(self) -> Attributes:
        return Attributes(self._client, self._path)
