"""Runs h5py on top of the daemon, so that each flush is a commit.

libhdf5 does its I/O through a Python file object of ours, which sends it to the daemon. A commit is
asked for from outside libhdf5, after a flush or a close of the whole file has returned. Only then
are the bytes a whole file. All state here is guarded by h5py's own lock, `phil`.

libhdf5 may swallow an exception that arises in a callback, or crash on it. Hence these rules.

  P1  No signal handler runs inside a callback, a commit or a close. It waits for h5py's call.
  P2  The garbage collector does not run there either, since it would close objects of libhdf5 in
      the middle of another call.
  P3  A failure is final. The connection is dropped, so nothing more can be committed.
  P4  Only a read raises inside libhdf5. A write that fails is dropped, so that objects can still
      be closed, and the h5py call raises once libhdf5 has returned.
  P5  libhdf5 opens the file object once. It tries again for an external link or a virtual dataset,
      believing it to be another file, and is refused.

    hooks         what is changed in h5py, and checking that it can be
    calls         what happens around a call of h5py
    links         external links and virtual datasets
    opening       from File() to an open file
    transaction   `with file.transaction()`
    pacing        commits by the clock, and the warning where none come
    process       fork and exit
    open_file     an open file, its commits and its end; the list of them
    datasets      closing them after a failure
    driver        the file object
    block_cache   what the driver has read lately
    last_read     sending only the changes of what was read and is written back
    places        the daemon and the path that a name leads to
    daemons       idle connections, and the private daemon
    channel       requests over one connection
    interrupts    P1 and P2
    errors        our exceptions, as OSErrors
"""

# First, since under `python -m h5writerd` importing h5py imports the modules of this subpackage.
import h5py  # noqa: F401
