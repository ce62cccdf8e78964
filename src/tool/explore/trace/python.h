/* The frames of a thread that runs Python, read from the memory of CPython 3.11 to 3.13. */
#pragma once

#include "tool/explore/trace/unwind.h"

/* Whether the module is a Python interpreter, of any version. */
bool python_is_interpreter(const char *module);

/*
 * `native` is the held thread's stack. Leaves `frames` empty if it runs no Python that can be read.
 * The standard library's frames are the system's. The strings are in the arena.
 */
void python_read_frames(struct Dwfl *session, pid_t tid, const struct frames *native,
                        struct frames *frames);
