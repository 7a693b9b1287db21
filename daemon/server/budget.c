#include "daemon/server/budget.h"

#include "base/memory.h"

#include <assert.h>

#define CARRIED_LIMIT (8 * MIB)

struct budget {
    uint64_t used[ACCOUNT_COUNT], limits[ACCOUNT_COUNT];
    uint64_t room_notes;
};

struct budget *budget_new(uint64_t memory)
{
    uint64_t half = MIN(memory / 2, GIB); /* a frame's sizes have 32 bits */
    struct budget budget = {.limits = {[ACCOUNT_BODIES] = half,
                                       [ACCOUNT_BACKLOG] = half,
                                       [ACCOUNT_REPLIES] = half,
                                       [ACCOUNT_CARRIED] = CARRIED_LIMIT,
                                       [ACCOUNT_UPLOADS] = ALL_UPLOADS_LIMIT}};
    return memory_copy(&budget, sizeof budget);
}

uint64_t budget_limit(const struct budget *budget, enum account account)
{
    return budget->limits[account];
}

uint64_t budget_left(const struct budget *budget, enum account account)
{
    return budget->limits[account] - MIN(budget->used[account], budget->limits[account]);
}

bool budget_is_full(const struct budget *budget, enum account account)
{
    return budget->used[account] >= budget->limits[account];
}

void budget_take(struct budget *budget, enum account account, uint64_t amount)
{
    budget->used[account] += amount;
}

void budget_release(struct budget *budget, enum account account, uint64_t amount)
{
    assert(amount <= budget->used[account]);
    budget->used[account] -= amount;
    if (amount > 0 && account != ACCOUNT_CARRIED && account != ACCOUNT_UPLOADS)
        budget_note_room(budget);
}

void budget_note_room(struct budget *budget)
{
    budget->room_notes++;
}

uint64_t budget_room_notes(const struct budget *budget)
{
    return budget->room_notes;
}
