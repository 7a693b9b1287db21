#include "base/write_back.h"

#include "base/memory.h"
#include "base/os/os.h"

#include <pthread.h>

struct waits {
    unsigned under_way;
    unsigned syncs; /* that wait for them. No new wait begins meanwhile, or they might starve. */
    bool failed;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct waits *by_descriptor;
static size_t descriptors;

/* The pointer is valid only until the mutex is released. */
static struct waits *waits_of(int fd)
{
    size_t needed = (size_t)fd + 1;
    if (needed > descriptors) {
        by_descriptor = memory_resize(by_descriptor, needed * sizeof *by_descriptor);
        memset(by_descriptor + descriptors, 0, (needed - descriptors) * sizeof *by_descriptor);
        descriptors = needed;
    }
    return &by_descriptor[fd];
}

int write_back(int fd, uint64_t offset, uint64_t size)
{
    pthread_mutex_lock(&mutex);
    while (waits_of(fd)->syncs > 0)
        pthread_cond_wait(&changed, &mutex);
    waits_of(fd)->under_way++;
    pthread_mutex_unlock(&mutex);

    int result = os_write_back(fd, offset, size);

    pthread_mutex_lock(&mutex);
    waits_of(fd)->failed |= result != 0;
    waits_of(fd)->under_way--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return result;
}

bool write_back_has_failed(int fd)
{
    pthread_mutex_lock(&mutex);
    waits_of(fd)->syncs++;
    while (waits_of(fd)->under_way > 0)
        pthread_cond_wait(&changed, &mutex);
    waits_of(fd)->syncs--;
    bool failed = waits_of(fd)->failed;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return failed;
}

void write_back_forget(int fd)
{
    pthread_mutex_lock(&mutex);
    *waits_of(fd) = (struct waits){0};
    pthread_mutex_unlock(&mutex);
}
