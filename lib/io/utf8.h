// Recognising and writing UTF-8.
#pragma once

#include <stdint.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

enum { UTF8_INVALID = -1, UTF8_INCOMPLETE = 0 };

// The length of the character that `size` > 0 bytes begin with, or one of the two values above.
int utf8_length(const char *text, int64_t size);

// Writes a code point's one to four bytes, and returns how many.
int utf8_encode(char *out, uint32_t code_point);
