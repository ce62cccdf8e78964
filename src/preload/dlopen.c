/*
 * Makes a program that loads libibverbs or librdmacm at run time find us.
 *
 * The dlopen() hook itself is in loader_jumps.S. It calls dlopen_prepare() and then jumps to the
 * result, so that the real dlopen() still sees the program as its caller.
 */
#include <stdbool.h>
#include <string.h>

#include "preload/next.h"

/* Replaces `*file` if it names one of those libraries, and returns the dlopen() to jump to. */
void *dlopen_prepare(const char **file);

static bool is_library(const char *name, const char *library)
{
	size_t length = strlen(library);

	return strncmp(name, library, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

void *dlopen_prepare(const char **file)
{
	const char *name = *file ? basename(*file) : "";

	/* The loader finds an object that is already loaded by its SONAME, so no path is needed. */
	if (is_library(name, "libibverbs.so") || is_library(name, "librdmacm.so"))
		*file = SHADOWNIC_LIBRARY;
	return next_function(HOOKED_dlopen);
}
