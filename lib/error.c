#include "lib/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(Error *error, int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
}

void error_locate(Error *error, const char *place) {
    Error inner = *error;
    error_set(error, inner.status, "%s: %s", place, inner.message);
}
