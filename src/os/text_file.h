/* Reads a text file that a user has named. */
#pragma once

#include "util/text.h"

/*
 * `text` has room for `max_length` bytes and one more. A longer file is refused with the message
 * `too_long`. Returns 0, or EINVAL with a parse error.
 */
int text_file_read(const char *path, char *text, size_t max_length, const char *too_long,
                   struct parse_error *why);
