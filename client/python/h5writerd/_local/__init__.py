"""How h5writerd.Reader reads a local file, with no daemon and past the page cache.

h5py opens the file through a file object of ours, which reads with O_DIRECT. libhdf5 reads the
header when the file is opened, so a reader sees the file as it was then, until it is closed.

The results are h5py's because libhdf5 still parses the whole file. We read a selection ourselves
only where the stored bytes are the array, and libhdf5 tells us where they lie. Any other key goes
to h5py. Where h5py would silently give the fill value in place of data, the reader warns of a
missing chunk, or raises an error for a missing source of a virtual dataset.

This subpackage and the Reader import h5py when they are loaded, so `import h5writerd` must not
load them.

    open_file   a file, and the others that it links to
    direct_io   the file object
    system      the calls that differ between systems
    boxes       reading a selection without libhdf5's copy
    virtual     checking the sources of a virtual dataset
    gaps        the rows of missing chunks
    rows        the rows that a key selects
"""
