/* Prints a report of doctor or repair. */
#ifndef CTL_FINDINGS_H
#define CTL_FINDINGS_H

#include "client/ctl/command.h"

/* `fixes` is the heading over what repair would do, or did. Releases the report. */
void findings_print(const struct invocation *call, json_t *report, const char *verdict,
                    const char *fixes);

#endif
