/* Our errors as the public interface shows them. */
#ifndef CLIENT_RESULT_H
#define CLIENT_RESULT_H

#include "base/error.h"
#include "client/c/h5writer.h"

/* Turns 0 or -1 into a public function's result, and moves the message to h5writer_error. */
h5writer_result client_result(int result, struct error *err);

#endif
