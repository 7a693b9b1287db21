#include "config.h"

#include "client/ctl/arguments.h"
#include "client/ctl/output.h"
#include "daemon/adopt/adopt.h"
#include "rescue/rescue.h"

#include <errno.h>
#include <locale.h>

static int run(int argc, char **argv, struct invocation *call, struct error *err)
{
    if (arguments_parse(argc, argv, call, err) != 0)
        return -1;
    if (option_given(call, "help"))
        help_print(call->command);
    else if (option_given(call, "version"))
        puts("h5writerctl " PACKAGE_VERSION);
    else
        return call->command->run(call, err);
    return 0;
}

int main(int argc, char **argv)
{
    child_main(argc, argv, (const struct child_job *[]){ADOPT_JOBS, &rescue_survey_job, NULL});
    (void)setlocale(LC_CTYPE, "C.UTF-8"); /* names are UTF-8, and we measure their width */
    struct invocation call;
    struct error err = {0};
    int status = run(argc, argv, &call, &err);
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = error_set(&err, ERROR_REFUSED, "cannot write the result: %s", strerror(errno));
    if (status < 0) {
        output_failure(&err, call.json);
        status = error_exit_status(err.code);
    }
    error_clear(&err);
    arguments_clear(&call);
    return status;
}
