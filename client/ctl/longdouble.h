/* numpy's longdouble is x87's 80 bits on x86-64, and another format in as many bytes elsewhere. A
 * .npy header does not say which, so the values have to. */
#ifndef CTL_LONGDOUBLE_H
#define CTL_LONGDOUBLE_H

#include "client/ctl/source.h"

/* Refuses a source whose longdouble values are not in this machine's format. It reads until a
 * value decides that, which is usually among the first. */
int longdouble_check_source(struct source *source, struct error *err);

#endif
