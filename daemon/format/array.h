/* A dataset of any HDF5 file, as its object header describes it. */
#ifndef FORMAT_ARRAY_H
#define FORMAT_ARRAY_H

#include "daemon/catalog/value.h"
#include "daemon/format/datatype.h"

#define SHAPE_UNLIMITED UINT64_MAX

enum storage {
    STORAGE_ELSEWHERE, /* in other files, or virtual */
    STORAGE_COMPACT,   /* in the header */
    STORAGE_CONTIGUOUS,
    STORAGE_TILED,
};

/* Numbered as in the file. */
enum index_kind {
    INDEX_BTREE1,
    INDEX_SINGLE,
    INDEX_IMPLICIT,
    INDEX_FIXED_ARRAY,
    INDEX_EXTENSIBLE_ARRAY,
    INDEX_BTREE2,
};

struct array {
    struct object object;
    struct datatype type;
    bool type_known; /* array_read_type has parsed it */
    enum storage storage;
    unsigned rank;
    uint64_t shape[RANK_LIMIT], max_shape[RANK_LIMIT];
    uint64_t rows;        /* shape[0], or 1 for a scalar */
    uint64_t header_rows; /* the same before any array_assume_rows */
    uint64_t elements;    /* or UINT64_MAX, if there are more */
    json_t *filters;      /* as in a schema */
    struct fields fill;   /* one element, or empty for zeros */
    uint64_t address;     /* of the contiguous data or the index, or ADDRESS_NONE */
    uint64_t size;        /* of the contiguous data, or of the filtered tile of INDEX_SINGLE */
    uint32_t mask;        /* of that tile */
    size_t shape_at, address_at; /* within their messages */
    struct fields compact;       /* the data, if it is in the header */

    enum index_kind index;
    unsigned layout_version;
    bool plain_edges;     /* tiles that overhang the shape skip the filters */
    bool wide_tile_sizes; /* the layout gives them more bytes than they need */
    uint64_t tile[RANK_LIMIT];
    uint64_t grid[RANK_LIMIT]; /* how many tiles the shape has along each axis */
    uint64_t columns;          /* tile number = band * columns + column */
    uint64_t element_size, tile_size;
};

struct shape {
    unsigned rank;
    uint64_t sizes[RANK_LIMIT], limits[RANK_LIMIT];
    uint64_t elements; /* or UINT64_MAX, if there are more */
    size_t sizes_at;   /* within the message */
};

/* Reads the shape of a dataset or an attribute. False if it is damaged. */
bool shape_read(struct fields body, struct shape *shape);

enum array_state {
    ARRAY_READ,
    ARRAY_GARBLED,
    ARRAY_UNSUPPORTED, /* in a form that we do not parse */
};

/* Takes over an object that has a layout message. Call array_free whatever it returns. */
enum array_state array_read(struct object object, struct array *array);
/* The same for a caller that has the shape and the filters from libhdf5, which also finds those
 * that datasets share. It leaves out the fill value. */
enum array_state array_read_layout(struct object object, const struct shape *shape, json_t *filters,
                                   struct array *array);
void array_free(struct array *array);

/* Reads the type. Returns NULL if the sizes in the header agree with it, and otherwise words for
 * how they do not. The dataset must then be examined no further. */
const char *array_read_type(struct draft *draft, struct array *array);
/* Words for what else in the header makes HDF5 2 refuse the dataset, or NULL. */
const char *array_find_refusal(const struct array *array);

bool array_can_grow(const struct array *array);
bool array_uses_heaps(const struct array *array);
/* How many of the first `size` bytes of plain data come before the fill that ends them. */
uint64_t array_size_before_fill(const struct array *array, const uint8_t *bytes, uint64_t size);
/* The rows that a tile covers. */
struct range array_tile_rows(const struct array *array, uint64_t number);
/* How many whole rows of contiguous data lie before the end of the file. */
uint64_t array_rows_on_disk(const struct draft *draft, const struct array *array);

static inline bool array_is_filtered(const struct array *array)
{
    return json_array_size(array->filters) > 0;
}

/* Of contiguous data. */
static inline uint64_t array_row_size(const struct array *array)
{
    return array->rows > 0 ? array->size / array->rows : 0;
}

/* Where a tile lies in the grid. */
void array_tile_position(const struct array *array, uint64_t number, uint64_t *position);

/* The most rows that tiled data may have. */
uint64_t array_row_limit(const struct array *array);
/* Gives axis 0 of tiled data another length within that, in the array alone. */
void array_assume_rows(struct array *array, uint64_t rows);
/* Appends a header for a dataset that is like `model`, but has no data and no attributes. The
 * model's messages must not be shared. Returns its address. */
uint64_t array_create(struct draft *draft, const struct array *model);
/* Says where its contiguous data lies. */
void array_set_address(struct draft *draft, const struct array *array, uint64_t address);
/* Gives axis 0 another length in the header. */
void array_set_rows(struct draft *draft, const struct array *array, uint64_t rows);
/* Makes the version 1 B-tree at `root` its index. */
void array_set_index(struct draft *draft, const struct array *array, uint64_t root);

#endif
