/* The parser of FILE.undo. An input gets its hash appended, which no fuzzer would find. */
#include "base/hash.h"
#include "daemon/format/fields.h"
#include "rescue/undo.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct undo undo;
    undo_parse(bytes, size, &undo);
    undo_free(&undo);

    struct buffer file = {0};
    buffer_printf(&file, "%s", UNDO_MAGIC);
    buffer_add(&file, bytes, size);
    put_number(&file, XXH3_64bits(file.items, file.count), 8);
    if (undo_parse((const uint8_t *)file.items, file.count, &undo)) {
        assert(undo.before.count == undo.after.count);
        vec_foreach (patch, &undo.after)
            assert(patch->offset <= undo.new_length &&
                   patch->bytes.count <= undo.new_length - patch->offset);
    }
    undo_free(&undo);
    vec_free(&file);
    return 0;
}
