/* Our messages to the user. A healthy run has none. */
#pragma once

/* Appends later lines to a file instead: see self_expand_path(). NULL changes nothing. */
void log_to_file(const char *pattern);

/* Writes "shadownic: ", the text and a newline to stderr in one call. Keeps errno. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
