/* Reads the Python frames of a stopped thread, from the memory of CPython 3.11 to 3.13. */
#include "tool/explore/trace/python.h"

#include <elfutils/libdwfl.h>

#include "tool/explore/arena.h"
#include "tool/explore/trace/proc.h"
#include "util/base.h"

/* Byte offsets in CPython's structures on a 64-bit machine, named for the fields. */
enum {
	RUNTIME_INTERPRETERS = 40,
	THREAD_NEXT = 8,
	FRAME_INSTRUCTION = 56,
	CODE_FILENAME = 112,
	CODE_NAME = 120,
	CODE_LINE_TABLE = 136,
	OBJECT_LENGTH = 16,
	BYTES_DATA = 32,
	STRING_STATE = 32,
};

static const struct layout {
	unsigned minor_version;
	unsigned interpreter_threads;
	unsigned thread_native_id;
	unsigned thread_frame;
	int cframe_frame; /* -1 if the thread points straight at its frame */
	unsigned frame_code;
	unsigned frame_previous;
	unsigned code_first_line;
	unsigned code_instructions;
	unsigned ascii_data;
	/*
	 * If set, RUNTIME_INTERPRETERS and `interpreter_threads` are not the offsets themselves,
	 * but the places in _PyRuntime that hold them.
	 */
	bool lists_offsets;
} layouts[] = {
	{ 11, 16, 160, 56, 8, 32, 48, 72, 184, 48, false },
	{ 12, 72, 144, 56, 0, 0, 8, 68, 192, 40, false },
	{ 13, 72, 160, 72, -1, 0, 8, 68, 200, 40, true },
};

enum {
	MAX_THREADS = 4096,
	MAX_TEXT = 4096,
	MAX_LINE_TABLE = 1 << 16,
};

/* The forms of a line table's entry that move to another line. */
enum {
	FORM_SAME_LINE = 10,  /* the next two move down by one line and by two */
	FORM_NO_COLUMNS = 13, /* a signed distance follows this one and the next */
	FORM_LONG = 14,
};

struct interpreter {
	pid_t tid;
	const char *module;
	uint64_t runtime;
	uint64_t version;
	const struct layout *layout;
};

bool python_is_interpreter(const char *module)
{
	return module && (strncmp(basename(module), "python", strlen("python")) == 0 ||
	                  strncmp(basename(module), "libpython", strlen("libpython")) == 0);
}

static uint64_t word_at(const struct interpreter *python, uint64_t object, uint64_t offset)
{
	uint64_t word;

	return object && proc_read_memory(python->tid, object + offset, &word, sizeof(word)) ? word
	                                                                                     : 0;
}

static int find_symbols(Dwfl_Module *module, void **data, const char *path, Dwarf_Addr start,
                        void *context)
{
	struct interpreter *python = context;
	int count = python_is_interpreter(path) ? dwfl_module_getsymtab(module) : 0;

	for (int i = 0; i < count && !(python->runtime && python->version); i++) {
		GElf_Addr address;
		GElf_Sym symbol;
		const char *name =
			dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);

		if (!name || symbol.st_shndx == SHN_UNDEF)
			continue;
		if (strcmp(name, "_PyRuntime") == 0)
			python->runtime = address;
		if (strcmp(name, "Py_Version") == 0)
			python->version = word_at(python, address, 0);
		python->module = path;
	}
	return DWARF_CB_OK;
}

/* Returns NULL unless it is a compact string of ASCII or Latin-1. */
static const char *read_string(const struct interpreter *python, uint64_t string)
{
	const uint64_t compact_bytes = 0x24, kind_and_compact = 0x3c, ascii = 0x40;
	uint64_t state = word_at(python, string, STRING_STATE);
	uint64_t length = word_at(python, string, OBJECT_LENGTH);
	uint64_t data = string + python->layout->ascii_data + (state & ascii ? 0 : 16);

	if ((state & kind_and_compact) != compact_bytes || length > MAX_TEXT)
		return NULL;

	char *text = arena_allocate(length + 1);

	return proc_read_memory(python->tid, data, text, length) ? text : NULL;
}

/* Six bits a byte, lowest first. The lowest bit of the whole is the sign. */
static int read_signed(const uint8_t *bytes, const uint8_t *end)
{
	unsigned value = 0;

	for (unsigned shift = 0; bytes < end && shift < 30; shift += 6) {
		value |= (*bytes & 63U) << shift;
		if (!(*bytes++ & 64))
			break;
	}
	return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* Each entry of the table starts with a byte that has its top bit set, a form and a length. */
static unsigned find_line(const struct interpreter *python, uint64_t code, uint64_t instruction)
{
	static uint8_t table[MAX_LINE_TABLE];
	uint64_t bytes = word_at(python, code, CODE_LINE_TABLE);
	uint64_t size = min_u64(word_at(python, bytes, OBJECT_LENGTH), sizeof(table));
	int64_t instructions_left =
		(int64_t)(instruction - code - python->layout->code_instructions) / 2;
	int64_t line = (int32_t)word_at(python, code, python->layout->code_first_line);

	if (!proc_read_memory(python->tid, bytes + BYTES_DATA, table, size))
		size = 0;
	for (const uint8_t *entry = table; entry < table + size && instructions_left >= 0;
	     entry++) {
		int form = *entry >> 3 & 15;

		if (!(*entry & 128))
			continue;
		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			line += read_signed(entry + 1, table + size);
		else if (form > FORM_SAME_LINE && form < FORM_NO_COLUMNS)
			line += form - FORM_SAME_LINE;
		instructions_left -= (*entry & 7) + 1;
	}
	return (unsigned)line;
}

static uint64_t find_innermost_frame(const struct interpreter *python)
{
	const struct layout *layout = python->layout;
	uint64_t interpreters = RUNTIME_INTERPRETERS;
	uint64_t threads = layout->interpreter_threads;

	if (layout->lists_offsets) {
		interpreters = word_at(python, python->runtime, interpreters);
		threads = word_at(python, python->runtime, threads);
	}

	uint64_t thread = word_at(python, word_at(python, python->runtime, interpreters), threads);

	for (int i = 0; thread && i < MAX_THREADS; i++) {
		uint64_t frame = word_at(python, thread, layout->thread_frame);

		if (word_at(python, thread, layout->thread_native_id) == (uint64_t)python->tid)
			return layout->cframe_frame < 0
			               ? frame
			               : word_at(python, frame, (uint64_t)layout->cframe_frame);
		thread = word_at(python, thread, THREAD_NEXT);
	}
	return 0;
}

static bool is_standard_library(const char *file)
{
	return strncmp(file, "<frozen", strlen("<frozen")) == 0 || strcmp(file, "<shim>") == 0 ||
	       ((strstr(file, "/lib/python3") || strstr(file, "/lib64/python3")) &&
	        !strstr(file, "-packages/"));
}

static void add_frame(const struct interpreter *python, uint64_t frame, struct frames *frames)
{
	uint64_t code = word_at(python, frame, python->layout->frame_code);
	const char *function = read_string(python, word_at(python, code, CODE_NAME));
	const char *file = read_string(python, word_at(python, code, CODE_FILENAME));

	if (!function)
		return;
	frames->at[frames->count++] = (struct frame){
		.source = { .function = function,
		            .file = file,
		            .line = find_line(python, code,
		                              word_at(python, frame, FRAME_INSTRUCTION)) },
		.module = python->module,
		.owner = file && is_standard_library(file) ? CODE_SYSTEM : CODE_PROGRAM,
	};
}

void python_read_frames(Dwfl *session, pid_t tid, const struct frames *native,
                        struct frames *frames)
{
	struct interpreter python = { .tid = tid };
	bool runs_python = false;

	frames->count = 0;
	for (unsigned i = 0; i < native->count; i++)
		runs_python |= python_is_interpreter(native->at[i].module);
	if (runs_python)
		dwfl_getmodules(session, find_symbols, &python, 0);
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		if (python.version >> 16 == (3 << 8 | layouts[i].minor_version))
			python.layout = &layouts[i];
	}

	uint64_t frame = python.layout ? find_innermost_frame(&python) : 0;

	for (int i = 0; frame && i < MAX_FRAMES - 1; i++) {
		add_frame(&python, frame, frames);
		frame = word_at(&python, frame, python.layout->frame_previous);
	}
}
