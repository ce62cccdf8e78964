/* Resolves an address in an executable or a library to its function, file and line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	SYMBOLS_MAX_INLINED = 16
};

/* Its strings last until the command ends. */
struct source_frame {
	const char *function; /* or MODULE+OFFSET of its start, if it has no symbol */
	const char *file;     /* NULL with no debug information */
	unsigned line;
	bool is_inlined; /* into the next frame */
};

/*
 * `offset` is the address less the module's load bias, as addr2line takes it; for a return address,
 * pass one less. Fills in the innermost frame first, then those that it is inlined into, and
 * returns how many: at least one, even if the module cannot be read.
 */
unsigned symbols_resolve(const char *module, uint64_t offset,
                         struct source_frame frames[SYMBOLS_MAX_INLINED]);

/* Finds only the function's name, from the symbol table, which is much quicker. */
const char *symbols_name(const char *module, uint64_t offset);

/* Whether the frame is in a system header, such as the inline ibv_post_send(). */
bool symbols_is_system_header(const struct source_frame *frame);

/* The frame's file, relative to the current folder if it lies below. NULL if it has none. */
const char *symbols_short_file(const struct source_frame *frame);

/* The path of each module that has been read so far, and then NULL. */
const char *symbols_opened_module(unsigned index);
