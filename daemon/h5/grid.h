/* The grid of tiles over a shape, counted in C order. */
#ifndef H5_GRID_H
#define H5_GRID_H

#include "daemon/h5/library.h"

/* The coordinates of a tile's first element. Axis 0 has no end. */
static inline void grid_origin(unsigned rank, const uint64_t *shape, const uint64_t *tile,
                               uint64_t number, hsize_t *origin)
{
    for (unsigned axis = rank - 1; axis > 0; axis--) {
        uint64_t across = divide_up(shape[axis], tile[axis]);
        origin[axis] = number % across * tile[axis];
        number /= across;
    }
    origin[0] = number * tile[0];
}

#endif
