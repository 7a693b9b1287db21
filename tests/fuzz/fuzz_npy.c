/* The header of a .npy file: whatever is accepted describes an array that can be addressed. */
#include "client/ctl/npy.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct npy_header header;
    struct error err = {0};
    if (npy_parse((const char *)data, size, &header, &err) != 0) {
        assert(err.message != NULL);
        error_clear(&err);
        return 0;
    }
    uint64_t bytes = header.element_size;
    bool overflows = false;
    for (size_t i = 0; i < header.rank; i++)
        overflows |= __builtin_mul_overflow(bytes, header.shape[i], &bytes);
    assert(!overflows);
    assert(header.element_size > 0 && bytes == header.data_size && header.data_offset <= size);
    json_decref(header.type);
    return 0;
}
