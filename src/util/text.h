/* Reading what people type, and saying what is wrong with it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a parser refused its input. The caller adds where the input came from. */
struct parse_error {
	char text[512];
};

/* Fills in the parse error and returns EINVAL. */
int parse_error(struct parse_error *why, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Cuts the next field off `*rest` in place and trims its spaces. Returns NULL after the last. */
char *text_next_field(char **rest, const char *separators);

/* Cuts "key = value" in two, in place. `*value` is NULL if there is no equals sign. */
char *text_split_pair(char *field, char **value);

/* Accepts decimal digits alone, up to `max`. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);

/* Accepts 0x and up to 16 hexadecimal digits. */
bool text_to_hexadecimal(const char *text, uint64_t *number);

/*
 * Reads the first `length` bytes as a decimal fraction, such as 1.5, and multiplies it by `unit`,
 * rounding down. Unlike strtod(), it does not depend on the program's locale.
 */
bool text_to_scaled(const char *text, size_t length, uint64_t unit, uint64_t *number);

/* Takes pairs of quotes, and the spaces inside them, off the ends, in place. */
char *text_unquote(char *text);

/*
 * These two ignore letter case, and treat _ as -. The first returns `word` if it lacks the prefix.
 */
const char *text_after_prefix(const char *word, const char *prefix);
bool text_same_word(const char *a, const char *b);

/* Whether `text` has 1 to `max_length` of the characters A-Z a-z 0-9 . _ - and is not . or .. */
bool text_is_name(const char *text, size_t max_length);

/* The same in every process and release, so it may name a file. */
uint64_t text_hash(const void *bytes, size_t length);

/* An array of structures that each begin with a `const char *` name. */
struct word_table {
	const void *entries;
	size_t count;
	size_t entry_size;
};

#define WORD_TABLE(array) \
	((struct word_table){ (array), sizeof(array) / sizeof((array)[0]), sizeof((array)[0]) })

/*
 * Returns the entry named `word`, in any letter case and with _ for -. Otherwise returns NULL, with
 * a parse error that calls the word an unknown `noun` and offers the nearest name.
 */
const void *text_look_up(struct word_table table, const char *word, const char *noun,
                         struct parse_error *why);
