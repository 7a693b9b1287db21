"""Gets each request to the daemon and its reply back, across lost connections.

The layers above use a Session, which lets threads take turns on a Pipeline. The pipeline keeps the
requests that have no reply yet, and sends them over a Link, which is one socket. It asks the Peer
for a new link whenever it needs one.

A pipeline is disconnected at first, and connects for its first request. When it loses the link it
connects again and resends all that is pending, or fails it all once the timeout has passed. After
close() it refuses every request.

Resending is safe because a request keeps its serial number and the client keeps its name. The
daemon knows a change by those two, and applies it once. Every greeting after the first names the
store's id, so a request never reaches another store. A change that was sent and never answered
fails with OutcomeUnknown, never with an error that says that nothing was stored.

    session          the lock, and waiting for replies
    pipeline         sending, receiving and resending
    request          what is kept of a request
    peer             when to try again, and when to start a daemon
    private_daemon   starting one
    dial             one try to connect, greet and authenticate
    link, tcp        frames over a socket, and noticing a machine that has vanished
    address          parsing the target of open()
    paths            the one name of a file
    runtime          where the socket of a local daemon lies
"""
