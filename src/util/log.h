/* Our messages to the user. A healthy run has none. */
#pragma once

/* Writes "shadownic: ", the text and a newline to stderr in one call. Keeps errno. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
