/* Reads the stacks of a process whose threads the tracer has stopped, with libdw. */
#include "tool/explore/trace/unwind.h"

#include <elfutils/libdwfl.h>

#include "tool/common/memory.h"

struct unwinding {
	Dwfl *session;
	struct frames *frames;
};

/* Unwinding needs no debug information. Names and lines come from tool/common/symbols.h. */
static int no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                         const char *file, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

Dwfl *unwind_open(pid_t tid)
{
	static const Dwfl_Callbacks callbacks = { .find_elf = dwfl_linux_proc_find_elf,
		                                  .find_debuginfo = no_debug_file };
	Dwfl *session = memory_or_exit(dwfl_begin(&callbacks));

	dwfl_linux_proc_report(session, tid);
	dwfl_report_end(session, NULL, NULL);
	dwfl_linux_proc_attach(session, tid, true);
	return session;
}

void unwind_close(Dwfl *session)
{
	dwfl_end(session);
}

const char *unwind_module_at(Dwfl *session, uint64_t address, uint64_t *offset)
{
	Dwfl_Module *module = dwfl_addrmodule(session, address);
	GElf_Addr bias = 0;

	if (!module || !dwfl_module_getelf(module, &bias))
		return NULL;
	*offset = address - bias;
	return dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
}

static int add_frame(Dwfl_Frame *frame, void *context)
{
	struct unwinding *unwinding = context;
	Dwarf_Addr address;
	uint64_t offset = 0;
	bool is_exact;

	if (!dwfl_frame_pc(frame, &address, &is_exact))
		return DWARF_CB_ABORT;

	const char *module = unwind_module_at(unwinding->session, address - !is_exact, &offset);

	frames_add(unwinding->frames, module, offset, is_exact && unwinding->frames->count);
	return unwinding->frames->count < MAX_FRAMES ? DWARF_CB_OK : DWARF_CB_ABORT;
}

void unwind_thread(Dwfl *session, pid_t tid, struct frames *frames)
{
	frames->count = 0;
	dwfl_getthread_frames(session, tid, add_frame, &(struct unwinding){ session, frames });
}
