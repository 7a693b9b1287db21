/* One line on standard error, from any thread. Control characters in it are escaped. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

#endif
