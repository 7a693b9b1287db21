#include "client/ctl/progress.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/ctl/output.h"

#include <unistd.h>

enum {
    WIDEST_BAR = 40,
    NARROWEST_BAR = 6,
};

struct progress_sample {
    double time;
    uint64_t done, bytes;
};

/* The rate is taken over the latest changes, however far apart they are, since
 * one chunk may take minutes. */
struct progress {
    struct progress_sample changes[32];
    size_t change_count;
    double shown_at;
    bool on_screen;
};

struct progress *progress_new(void)
{
    return memory_zeroed(sizeof(struct progress));
}

void progress_record(struct progress *progress, uint64_t done, uint64_t bytes)
{
    struct progress_sample *changes = progress->changes;
    if (progress->change_count > 0) {
        const struct progress_sample *last = &changes[progress->change_count - 1];
        if (done == last->done && bytes == last->bytes)
            return;
        if (done < last->done || bytes < last->bytes) /* chunks were dropped */
            progress->change_count = 0;
    }
    if (progress->change_count == COUNT_OF(progress->changes))
        memmove(changes, changes + 1, --progress->change_count * sizeof *changes);
    changes[progress->change_count++] = (struct progress_sample){clock_now(), done, bytes};
}

static void add_duration(struct buffer *text, double seconds)
{
    if (seconds < 90)
        buffer_printf(text, "%.0f s", MAX(seconds, 1));
    else if (seconds < 90 * 60)
        buffer_printf(text, "%.0f min", seconds / 60);
    else if (seconds < 48 * 3600)
        buffer_printf(text, "%.1f h", seconds / 3600);
    else
        buffer_printf(text, "%.0f days", seconds / (24 * 3600));
}

static void add_pace(struct buffer *text, const struct progress *progress, uint64_t total)
{
    size_t count = progress->change_count;
    if (count < 2)
        return;
    /* The first sample is not a change: it fell at some time between two. */
    const struct progress_sample *first = &progress->changes[count > 2 ? 1 : 0];
    const struct progress_sample *last = &progress->changes[count - 1];
    double span = last->time - first->time;
    double quiet = clock_now() - last->time;
    if (total > 0 && last->done >= total)
        return;
    if (quiet > 5 + 3 * span / (double)(last - first)) {
        buffer_printf(text, "   idle for ");
        add_duration(text, quiet);
        return;
    }
    buffer_printf(text, "   %s/s",
                  text_size((uint64_t)((double)(last->bytes - first->bytes) / span)).text);
    if (total > 0 && last->done > first->done) {
        buffer_printf(text, "   ");
        add_duration(text,
                     (double)(total - last->done) * span / (double)(last->done - first->done));
        buffer_printf(text, " left");
    }
}

/* Only a finished job fills the last cell. */
static void add_bar(struct buffer *line, uint64_t done, uint64_t total, size_t cells)
{
    static const char *const glyphs[] = {"░", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    size_t eighths = (size_t)((double)done / (double)total * 8 * (double)cells);
    eighths = MIN(eighths, 8 * cells - (done < total));
    for (size_t i = 0; i < cells; i++, eighths -= MIN(eighths, 8))
        buffer_printf(line, "%s", glyphs[MIN(eighths, 8)]);
    buffer_printf(line, "  ");
}

static const char *last_field(const char *text)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, "   ")) != NULL; at++)
        last = at;
    return last;
}

char *progress_line(const struct progress *progress, uint64_t total, const char *label,
                    unsigned width)
{
    struct buffer text = {0};
    struct buffer line = {0};
    buffer_printf(&text, "%s", label);
    add_pace(&text, progress, total);
    const char *field = NULL;
    while (width > 0 && text.count >= width && (field = last_field(text.items)) != NULL) {
        text.count = (size_t)(field - text.items);
        text.items[text.count] = '\0';
    }
    size_t room = width > text.count + 3 ? width - text.count - 3 : 0;
    if (total > 0 && room >= NARROWEST_BAR && progress->change_count > 0)
        add_bar(&line, progress->changes[progress->change_count - 1].done, total,
                MIN(room, WIDEST_BAR));
    buffer_add(&line, text.items, width > 0 ? MIN(text.count, width - 1) : text.count);
    vec_free(&text);
    return line.items;
}

void progress_show(struct progress *progress, uint64_t done, uint64_t total)
{
    double now = clock_now();
    if (progress->change_count == 0) {
        progress->on_screen = isatty(STDERR_FILENO);
        progress->shown_at = progress->on_screen ? 0 : now;
        progress_record(progress, done, done);
    }
    if (now - progress->shown_at < (progress->on_screen ? 0.2 : 30))
        return;
    progress->shown_at = now;
    progress_record(progress, done, done);
    char *label = text_format("%s of %s", text_size(done).text, text_size(total).text);
    char *line = progress_line(progress, total, label, output_width(stderr));
    fprintf(stderr, progress->on_screen ? "%s\033[K\r" : "%s\n", line);
    free(line);
    free(label);
}

void progress_end(struct progress *progress)
{
    if (progress->on_screen)
        fputs("\033[K", stderr);
}
