#include "base/text.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

static void print_freed(const json_t *status)
{
    output_line("Gave %s back to the file system. There is nothing left to undo.",
                text_size(reply_count(status, "freed")).text);
}

static int run(const struct invocation *call, struct error *err)
{
    json_t *request =
        json_pack("{ss sb}", "op", "trim", "no_readers", option_given(call, "no-readers"));
    return session_run(call, request, print_freed, err);
}

const struct command trim_command = {
    .name = "trim",
    .summary = "Forget what undo could restore, and free dead space",
    .details = "Space that a reader may still be using is kept. Close the readers and trim again. "
               "What the file system cannot take back is used for later chunks.",
    .options =
        (const struct command_option[]){
            {"no-readers", NULL,
             "Reclaim dead space on your word that no program has the file open, where that cannot "
             "be detected",
             false},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
