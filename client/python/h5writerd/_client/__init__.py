"""Writes, reads and claims chunks over a session.

A Client is the state behind a store and all its groups and datasets. It is open until close(). A
forked or unpickled copy shares nothing with the original, and makes a connection of its own.

The client caches the layouts of datasets, so that a put is one request. The cache may be stale,
but that cannot misplace data: a commit names each dataset by an id, and a dataset that is declared
anew has another. The daemon then refuses the commit, and the client asks for the layouts again.
A resize keeps the ids, so the client also asks again before it trusts a cached length.

A read takes no lock in the daemon, so a chunk may be replaced under it. The read checks the
chunk's checksums, and starts again if they fail because the chunk has moved.

    client    that state, and closing it after a fork or at exit
    commits   put, append, submit and whole arrays
    window    submitted chunks that have no reply yet
    fetch     reading chunks through the daemon
    progress  which chunks are committed, and follow()
    claims    loops over claim()
"""
