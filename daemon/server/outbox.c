#include "daemon/server/outbox.h"

#define JOINED_LIMIT (256 * KIB)

void outbox_add(struct outbox *outbox, struct buffer part)
{
    outbox->size += part.count;
    size_t count = outbox->parts.count;
    if (count > 0 && outbox->parts.items[count - 1].count + part.count <= JOINED_LIMIT) {
        buffer_add(&outbox->parts.items[count - 1], part.items, part.count);
        free(part.items);
    } else {
        vec_push(&outbox->parts, part);
    }
}

void outbox_send(struct outbox *outbox, struct transport *transport)
{
    while (outbox->parts.count > 0) {
        struct buffer *part = outbox->parts.items;
        size_t left = part->count - outbox->sent;
        size_t done = transport_write(transport, part->items + outbox->sent, left);
        if (done < left && !transport->broken) {
            outbox->sent += done;
            outbox->size -= done;
            return;
        }
        outbox->sent = 0;
        outbox->size -= left;
        free(part->items);
        vec_erase(&outbox->parts, 0, 1);
    }
    vec_free(&outbox->parts);
}
