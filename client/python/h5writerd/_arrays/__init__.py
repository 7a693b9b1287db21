"""Turns numpy arrays into the types and bytes of the protocol, and back.

A *chunk* is what a producer commits at once. A *tile* is what HDF5 calls a chunk: a block of the
file that is stored and compressed as one. A *piece* is the part of a chunk that travels in one
frame. It is a whole tile, or some rows if the chunk is so small that it shares tiles with others.

Nothing here talks to a daemon or changes after it is made, so any thread may use any of it. A
conversion keeps each value, or rounds a float as numpy does, or raises Mismatch. The same values
always give the same bytes, even in the padding of records. That is how the daemon recognises a
chunk that is put again.

    dtypes      dtypes as the types of the protocol
    convert     what a caller hands in, as an array of the dataset's dtype
    values      attributes and small arrays as JSON
    layout      a dataset's shape, tiles and chunks
    pieces      cutting a chunk into pieces
    codec       compressing and decompressing a tile
    selection   what an index picks of an array
"""
