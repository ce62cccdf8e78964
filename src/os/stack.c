/* Captures call stacks, and resolves their addresses to modules and offsets. */
#include "os/stack.h"

#include <errno.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "os/self.h"
#include "util/base.h"
#include "util/text.h"

enum {
	MAX_OWN_FRAMES = 16
};

struct search {
	uintptr_t address;
	struct stack_frame frame;
	uintptr_t segment_start;
	uintptr_t segment_size;
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct search own_code;
static char program_path[PATH_MAX];

static int search_module(struct dl_phdr_info *module, size_t size, void *context)
{
	struct search *search = context;

	for (unsigned i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		uintptr_t start = module->dlpi_addr + segment->p_vaddr;

		if (segment->p_type != PT_LOAD || search->address - start >= segment->p_memsz)
			continue;
		search->frame.module = *module->dlpi_name ? module->dlpi_name : program_path;
		search->frame.offset = search->address - module->dlpi_addr;
		search->segment_start = start;
		search->segment_size = segment->p_memsz;
		return 1;
	}
	return 0;
}

static void prepare(void)
{
	if (!self_executable(program_path))
		strncpy(program_path, program_invocation_name, sizeof(program_path) - 1);
	own_code.address = (uintptr_t)prepare;
	dl_iterate_phdr(search_module, &own_code);
}

static bool is_own(const void *address)
{
	return (uintptr_t)address - own_code.segment_start < own_code.segment_size;
}

void stack_capture(struct stack *stack)
{
	void *addresses[MAX_OWN_FRAMES + STACK_MAX_DEPTH];
	int saved_errno = errno;
	int count = backtrace(addresses, ARRAY_SIZE(addresses));
	int next = 0;

	pthread_once(&once, prepare);
	/* A sanitizer's wrapper of backtrace() comes before our first frame. */
	while (next < count && !is_own(addresses[next]))
		next++;
	for (stack->depth = 0; next < count && stack->depth < STACK_MAX_DEPTH; next++)
		if (!is_own(addresses[next]))
			stack->addresses[stack->depth++] = (uintptr_t)addresses[next];
	errno = saved_errno;
}

bool stack_locate(uintptr_t address, struct stack_frame *frame)
{
	struct search search = { .address = address };

	pthread_once(&once, prepare);
	dl_iterate_phdr(search_module, &search);
	*frame = search.frame;
	return frame->module;
}

uint64_t stack_hash(const struct stack *stack)
{
	uint64_t words[STACK_MAX_DEPTH][2] = { 0 };

	for (unsigned i = 0; i < stack->depth; i++) {
		struct stack_frame frame;

		if (!stack_locate(stack->addresses[i], &frame))
			continue;

		const char *slash = strrchr(frame.module, '/');
		const char *name = slash ? slash + 1 : frame.module;

		words[i][0] = text_hash(name, strlen(name));
		words[i][1] = frame.offset;
	}
	return max_u64(text_hash(words, stack->depth * sizeof(words[0])), 1);
}
