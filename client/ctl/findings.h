/* Prints a report of doctor or repair. */
#ifndef CTL_FINDINGS_H
#define CTL_FINDINGS_H

#include "client/ctl/command.h"
#include "rescue/rescue.h"

/* `fixes` is the heading over what repair would do, or did. Releases the report. */
void findings_print(const struct invocation *call, json_t *report, const char *verdict,
                    const char *fixes);

/* Has the options show a bar while the file is scanned. findings_end_bar wipes and frees that. */
void findings_begin_bar(struct rescue_options *options);
void findings_end_bar(struct rescue_options *options);

#endif
