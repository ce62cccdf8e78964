/* Resolves addresses to source lines with libdw. */
#include "tool/common/symbols.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tool/common/memory.h"

struct symbol {
	uint64_t start;
	uint64_t size;
	const char *name;
	int binding_rank; /* 0 for a global symbol, then weak, then local */
	int position;
};

struct module {
	const char *path;
	Dwfl *session;
	Dwfl_Module *contents; /* NULL if it cannot be read */
	bool has_index;
	struct symbol *symbols; /* by address, since libdw would search them one by one */
	unsigned symbol_count;
	void *resolved; /* a tree of struct resolved_address */
};

struct resolved_address {
	uint64_t offset;
	unsigned count;
	struct source_frame frames[];
};

/* What has been read is kept until the command ends. */
static struct module **modules;
static unsigned module_count;

static int compare_texts(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Interns an allocated string: takes ownership, and returns the one copy that is kept. */
static const char *intern(char *text)
{
	static void *kept;
	char **found = memory_or_exit(tsearch(memory_or_exit(text), &kept, compare_texts));

	if (*found != text)
		free(text);
	return *found;
}

/* Searches only this machine. With DEBUGINFOD_URLS set, libdw would ask a server too. */
static int find_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                           const char *file, const char *link, GElf_Word crc, char **found)
{
	const char *value = getenv("DEBUGINFOD_URLS");
	const char *servers = value ? intern(strdup(value)) : NULL;

	unsetenv("DEBUGINFOD_URLS");

	int fd = dwfl_standard_find_debuginfo(module, data, name, base, file, link, crc, found);

	if (servers)
		setenv("DEBUGINFOD_URLS", servers, 1);
	return fd;
}

static struct module *open_module(const char *path)
{
	static const Dwfl_Callbacks callbacks = { .find_debuginfo = find_debug_file };

	for (unsigned i = 0; i < module_count; i++) {
		if (strcmp(modules[i]->path, path) == 0)
			return modules[i];
	}

	struct module *module = memory_or_exit(calloc(1, sizeof(*module)));

	module->path = intern(strdup(path));
	module->session = memory_or_exit(dwfl_begin(&callbacks));
	module->contents = dwfl_report_elf(module->session, path, path, -1, 0, true);
	dwfl_report_end(module->session, NULL, NULL);
	APPEND(modules, module_count, module);
	return module;
}

/*
 * Sorts by address. Of several names for one address, the one that libdw would choose comes last.
 */
static int compare_symbols(const void *a, const void *b)
{
	const struct symbol *first = a;
	const struct symbol *second = b;

	if (first->start != second->start)
		return first->start < second->start ? -1 : 1;
	if (first->binding_rank != second->binding_rank)
		return second->binding_rank - first->binding_rank;
	return second->position - first->position;
}

static void index_symbols(struct module *module)
{
	int count = module->contents ? dwfl_module_getsymtab(module->contents) : 0;

	module->has_index = true;
	for (int i = 0; i < count; i++) {
		struct symbol symbol = { .position = i };
		GElf_Sym entry;

		symbol.name = dwfl_module_getsym_info(module->contents, i, &entry, &symbol.start,
		                                      NULL, NULL, NULL);
		if (!symbol.name || !*symbol.name || !entry.st_size ||
		    entry.st_shndx == SHN_UNDEF || GELF_ST_TYPE(entry.st_info) == STT_TLS)
			continue;
		symbol.size = entry.st_size;
		symbol.binding_rank = (GELF_ST_BIND(entry.st_info) != STB_GLOBAL) +
		                      (GELF_ST_BIND(entry.st_info) == STB_LOCAL);
		APPEND(module->symbols, module->symbol_count, symbol);
	}
	if (module->symbols)
		qsort(module->symbols, module->symbol_count, sizeof(struct symbol),
		      compare_symbols);
}

/* NULL if no symbol holds the address. */
static const char *find_symbol(struct module *module, uint64_t offset)
{
	unsigned low = 0;

	if (!module->has_index)
		index_symbols(module);
	for (unsigned high = module->symbol_count; low < high;) {
		unsigned middle = low + (high - low) / 2;

		if (module->symbols[middle].start <= offset)
			low = middle + 1;
		else
			high = middle;
	}

	const struct symbol *symbol = low ? &module->symbols[low - 1] : NULL;

	return symbol && offset - symbol->start < symbol->size ? symbol->name : NULL;
}

/* A C++ name is decoded if the machine has libstdc++, and loses its parameters. */
static const char *readable_name(const char *symbol)
{
	static char *(*demangle)(const char *, char *, size_t *, int *);
	char *name = NULL;

	if (strncmp(symbol, "_Z", 2) == 0 && !demangle) {
		void *library = dlopen("libstdc++.so.6", RTLD_LAZY);

		*(void **)&demangle = library ? dlsym(library, "__cxa_demangle") : NULL;
	}
	if (strncmp(symbol, "_Z", 2) == 0 && demangle)
		name = demangle(symbol, NULL, NULL, &(int){ 0 });
	/* Drop suffixes that the compiler adds, such as .part.0 and .cold. */
	if (!name)
		return intern(strndup(symbol, strcspn(symbol + 1, ".@") + 1));

	char *end = strrchr(name, ')');

	for (int depth = 0; end && end > name; end--) {
		depth += (*end == ')') - (*end == '(');
		if (depth == 0) {
			*end = '\0';
			break;
		}
	}
	return intern(name);
}

/*
 * Finds the start of the function at `offset` in .eh_frame_hdr, which even a stripped module has.
 */
static uint64_t function_start(Dwfl_Module *module, uint64_t offset)
{
	static const unsigned char usual_encoding[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4,
		                                        DW_EH_PE_udata4,
		                                        DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	Elf *elf = module ? dwfl_module_getelf(module, &(GElf_Addr){ 0 }) : NULL;
	uint64_t start = offset;
	GElf_Phdr segment;

	for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type != PT_GNU_EH_FRAME)
			continue;

		Elf_Data *table = elf_getdata_rawchunk(elf, (int64_t)segment.p_offset,
		                                       segment.p_filesz, ELF_T_SWORD);

		if (!table || table->d_size < 3 * sizeof(int32_t) ||
		    memcmp(table->d_buf, usual_encoding, sizeof(usual_encoding)) != 0)
			break;

		/* Three words of header, then each function's start and its entry, in order. */
		const int32_t *words = table->d_buf;

		for (size_t low = 0, high = (table->d_size / sizeof(*words) - 2) / 2; low < high;) {
			size_t middle = low + (high - low) / 2;
			uint64_t candidate = segment.p_vaddr + (uint64_t)words[3 + 2 * middle];

			if (candidate <= offset) {
				start = candidate;
				low = middle + 1;
			} else {
				high = middle;
			}
		}
	}
	return start;
}

static const char *name_by_symbol(struct module *module, uint64_t offset)
{
	const char *name = find_symbol(module, offset);
	char *made_up;

	if (name)
		return readable_name(name);
	if (asprintf(&made_up, "%s+0x%" PRIx64, basename(module->path),
	             function_start(module->contents, offset)) < 0)
		made_up = NULL;
	return intern(made_up);
}

/* Clang omits .debug_aranges, which libdw relies on. Then we search each compilation unit. */
static Dwarf_Die *find_unit(Dwfl_Module *module, uint64_t offset, Dwarf_Addr *bias)
{
	Dwarf_Die *unit = dwfl_module_addrdie(module, offset, bias);

	if (unit && dwarf_haspc(unit, offset - *bias) > 0)
		return unit;
	for (unit = NULL; (unit = dwfl_module_nextcu(module, unit, bias));) {
		if (dwarf_haspc(unit, offset - *bias) > 0)
			return unit;
	}
	return NULL;
}

static const char *function_name(Dwarf_Die *function)
{
	Dwarf_Attribute value;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &value));

	return name && strncmp(name, "_Z", 2) == 0 ? readable_name(name) : dwarf_diename(function);
}

static const char *full_path(Dwarf_Die *unit, const char *file)
{
	Dwarf_Attribute value;
	const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &value));
	char *path;

	if (!file || *file == '/' || !folder || *folder != '/')
		return file;
	while (strncmp(file, "./", 2) == 0)
		file += 2;
	int length = (int)strlen(folder);

	for (; strncmp(file, "../", 3) == 0 && length > 0; file += 3)
		length = (int)((char *)memrchr(folder, '/', (size_t)length) - folder);
	return intern(asprintf(&path, "%.*s/%s", length, folder, file) < 0 ? NULL : path);
}

/* Where an inlined function was called. */
static struct source_frame call_site(Dwarf_Die *unit, Dwarf_Die *inlined)
{
	struct source_frame frame = { 0 };
	Dwarf_Attribute value;
	Dwarf_Files *files;
	Dwarf_Word number;

	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &value), &number) == 0 &&
	    dwarf_getsrcfiles(unit, &files, NULL) == 0)
		frame.file = full_path(unit, dwarf_filesrc(files, number, NULL, NULL));
	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &value), &number) == 0)
		frame.line = (unsigned)number;
	return frame;
}

/* Fills in the functions that hold the address, outermost first. Returns how many. */
static unsigned find_functions(Dwarf_Die *parent, Dwarf_Addr address, Dwarf_Die *found,
                               unsigned room)
{
	Dwarf_Die child;

	for (int end = dwarf_child(parent, &child); !end && room;
	     end = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);
		bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
		bool holds_it = dwarf_haspc(&child, address) > 0;
		unsigned count = 0;

		if (holds_it && is_function) {
			*found = child;
			return 1 + find_functions(&child, address, found + 1, room - 1);
		}
		/* These may contain code outside their own ranges, as a function does a lambda. */
		if (holds_it || tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
		    tag == DW_TAG_structure_type || tag == DW_TAG_class_type)
			count = find_functions(&child, address, found, room);
		if (count)
			return count;
	}
	return 0;
}

static unsigned resolve(struct module *module, uint64_t offset,
                        struct source_frame frames[SYMBOLS_MAX_INLINED])
{
	Dwarf_Addr bias = 0;
	Dwarf_Die *unit = module->contents ? find_unit(module->contents, offset, &bias) : NULL;
	Dwarf_Line *line = unit ? dwarf_getsrc_die(unit, offset - bias) : NULL;
	Dwarf_Die functions[SYMBOLS_MAX_INLINED];
	unsigned count =
		unit ? find_functions(unit, offset - bias, functions, SYMBOLS_MAX_INLINED) : 0;
	int number = 0;

	frames[0] = (struct source_frame){ 0 };
	if (line && dwarf_lineno(line, &number) == 0) {
		frames[0].file = full_path(unit, dwarf_linesrc(line, NULL, NULL));
		frames[0].line = (unsigned)number;
	}
	for (unsigned i = 0; i < count; i++) {
		Dwarf_Die *function = &functions[count - 1 - i];

		frames[i].function = function_name(function);
		frames[i].is_inlined = i + 1 < count;
		if (frames[i].is_inlined)
			frames[i + 1] = call_site(unit, function);
	}
	count = count ? count : 1;
	for (unsigned i = 0; i < count; i++) {
		if (!frames[i].function)
			frames[i].function = name_by_symbol(module, offset);
	}
	return count;
}

static int compare_offsets(const void *a, const void *b)
{
	uint64_t first = ((const struct resolved_address *)a)->offset;
	uint64_t second = ((const struct resolved_address *)b)->offset;

	return (first > second) - (first < second);
}

unsigned symbols_resolve(const char *path, uint64_t offset,
                         struct source_frame frames[SYMBOLS_MAX_INLINED])
{
	struct module *module = open_module(path);
	struct resolved_address **known = tfind(&(struct resolved_address){ .offset = offset },
	                                        &module->resolved, compare_offsets);

	if (known) {
		memcpy(frames, (*known)->frames, (*known)->count * sizeof(*frames));
		return (*known)->count;
	}

	unsigned count = resolve(module, offset, frames);
	struct resolved_address *address =
		memory_or_exit(malloc(sizeof(*address) + count * sizeof(*frames)));

	*address = (struct resolved_address){ offset, count };
	memcpy(address->frames, frames, count * sizeof(*frames));
	memory_or_exit(tsearch(address, &module->resolved, compare_offsets));
	return count;
}

const char *symbols_opened_module(unsigned index)
{
	return index < module_count ? modules[index]->path : NULL;
}

const char *symbols_name(const char *path, uint64_t offset)
{
	return name_by_symbol(open_module(path), offset);
}

bool symbols_is_system_header(const struct source_frame *frame)
{
	return frame->file &&
	       (strncmp(frame->file, "/usr/include/", 13) == 0 ||
	        strstr(frame->file, "/include/infiniband/") ||
	        strstr(frame->file, "/include/rdma/") || strstr(frame->file, "/include/c++/"));
}

const char *symbols_short_file(const struct source_frame *frame)
{
	char folder[PATH_MAX];
	size_t length = getcwd(folder, sizeof(folder)) ? strlen(folder) : 0;

	if (frame->file && length > 1 && strncmp(frame->file, folder, length) == 0 &&
	    frame->file[length] == '/')
		return frame->file + length + 1;
	return frame->file;
}
