#include "trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "world.h"

struct totals totals;
bool is_tracing;

static uint64_t hash;

static void mix(uint64_t value)
{
	hash ^= value;
	hash = random_next(&hash);
}

void trace_begin(void)
{
	hash = 0;
}

void trace_end(void)
{
	totals.seeds++;
	totals.hash += hash;
}

/* Formatting would take most of a seed's time, so the hash is of the arguments. */
static void mix_arguments(const char *format, va_list arguments)
{
	mix(world.net.now_ns);
	mix(strlen(format));
	for (const char *at = strchr(format, '%'); at; at = strchr(at + 1, '%')) {
		const char *text = at[1] == 's' ? va_arg(arguments, const char *) : NULL;

		mix(text ? text_hash(text, strlen(text)) : va_arg(arguments, unsigned));
	}
}

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	mix_arguments(format, arguments);
	va_end(arguments);
	if (!is_tracing)
		return;
	printf("%12.3f us  ", (double)(world.net.now_ns - world.start_ns) / NS_PER_US);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	(void)fflush(stdout);
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void)vfprintf(stderr, format, arguments);
	va_end(arguments);
	(void)fputc('\n', stderr);
	_exit(1);
}
