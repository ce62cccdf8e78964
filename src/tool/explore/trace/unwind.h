/* Reads the stacks of a process whose threads the tracer holds, with libdw. */
#pragma once

#include <sys/types.h>

#include "tool/explore/trace/frames.h"

struct Dwfl;

/* `tid` is any living thread of the process. The session owns the names of the modules. */
struct Dwfl *unwind_open(pid_t tid);
void unwind_close(struct Dwfl *session);

void unwind_thread(struct Dwfl *session, pid_t tid, struct frames *frames);

/* The path of the module that holds an address, or NULL. */
const char *unwind_module_at(struct Dwfl *session, uint64_t address, uint64_t *offset);
