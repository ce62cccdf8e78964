/* Parses fields, numbers and names, and suggests the nearest name for a misspelt one. */
#include "util/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/base.h"

enum {
	MAX_WORD = 64
}; /* longer words are compared, and quoted, by their beginning */

static const char spaces[] = " \t\r\n";

int parse_error(struct parse_error *why, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(why->text, sizeof(why->text), format, arguments);
	va_end(arguments);
	return EINVAL;
}

static char *trim(char *text)
{
	text += strspn(text, spaces);
	size_t length = strlen(text);

	while (length > 0 && strchr(spaces, text[length - 1]))
		text[--length] = '\0';
	return text;
}

char *text_next_field(char **rest, const char *separators)
{
	char *field = strsep(rest, separators);

	return field ? trim(field) : NULL;
}

char *text_split_pair(char *field, char **value)
{
	char *key = text_next_field(&field, "=");

	*value = field ? trim(field) : NULL;
	return key;
}

bool text_to_number(const char *text, uint64_t max, uint64_t *number)
{
	uint64_t sum = 0;

	if (!*text)
		return false;
	for (; *text; text++) {
		if (*text < '0' || *text > '9' || __builtin_mul_overflow(sum, 10, &sum) ||
		    __builtin_add_overflow(sum, *text - '0', &sum))
			return false;
	}
	*number = sum;
	return sum <= max;
}

bool text_to_hexadecimal(const char *text, uint64_t *number)
{
	const char *digits = text_after_prefix(text, "0x");
	size_t length = strspn(digits, "0123456789abcdefABCDEF");

	if (digits == text || length == 0 || length > 16 || digits[length])
		return false;
	*number = strtoull(digits, NULL, 16);
	return true;
}

bool text_to_scaled(const char *text, size_t length, uint64_t unit, uint64_t *number)
{
	const char *point = memchr(text, '.', length);
	size_t whole_length = point ? (size_t)(point - text) : length;
	uint64_t whole = 0;
	uint64_t fraction = 0;

	/* There must be at least one digit. */
	if (length == (point ? 1 : 0))
		return false;
	for (size_t i = 0; i < length; i++) {
		if (i != whole_length && (text[i] < '0' || text[i] > '9'))
			return false;
	}
	for (size_t i = 0; i < whole_length; i++) {
		if (__builtin_mul_overflow(whole, 10, &whole) ||
		    __builtin_add_overflow(whole, text[i] - '0', &whole))
			return false;
	}
	for (size_t i = length - 1; i > whole_length; i--)
		fraction = (fraction + unit * (uint64_t)(text[i] - '0')) / 10;
	return !__builtin_mul_overflow(whole, unit, number) &&
	       !__builtin_add_overflow(*number, fraction, number);
}

char *text_unquote(char *text)
{
	for (size_t length; (length = strlen(text)) >= 2 && strchr("\"'", text[0]) &&
	                    text[length - 1] == text[0];) {
		text[length - 1] = '\0';
		text = trim(text + 1);
	}
	return text;
}

bool text_is_name(const char *text, size_t max_length)
{
	size_t length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	                             "abcdefghijklmnopqrstuvwxyz0123456789._-");

	return length > 0 && length <= max_length && !text[length] && strcmp(text, ".") != 0 &&
	       strcmp(text, "..") != 0;
}

/* 64-bit FNV-1a. */
uint64_t text_hash(const void *bytes, size_t length)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
	return hash;
}

/* Not tolower(): the program's locale must not change what a word means. */
static int fold(char letter)
{
	if (letter >= 'A' && letter <= 'Z')
		return letter - 'A' + 'a';
	return letter == '_' ? '-' : letter;
}

const char *text_after_prefix(const char *word, const char *prefix)
{
	const char *rest = word;

	for (; *prefix; prefix++, rest++) {
		if (fold(*rest) != fold(*prefix))
			return word;
	}
	return rest;
}

bool text_same_word(const char *a, const char *b)
{
	return strlen(a) == strlen(b) && !*text_after_prefix(a, b);
}

/*
 * What it costs to turn `word` into `name`. To insert or remove a letter is cheaper than to replace
 * one, so that a name typed with a part left out is nearer than another name of the same length.
 */
static uint32_t edit_distance(const char *word, const char *name)
{
	enum {
		GAP = 2,
		REPLACEMENT = 3
	};
	uint32_t length = (uint32_t)strnlen(word, MAX_WORD);
	uint32_t row[MAX_WORD + 1];

	for (uint32_t i = 0; i <= length; i++)
		row[i] = i * GAP;
	for (; *name; name++) {
		uint32_t diagonal = row[0];

		row[0] += GAP;
		for (uint32_t i = 1; i <= length; i++) {
			uint32_t replace =
				diagonal + (fold(word[i - 1]) == fold(*name) ? 0 : REPLACEMENT);

			diagonal = row[i];
			row[i] = min_u32(replace, min_u32(row[i], row[i - 1]) + GAP);
		}
	}
	return row[length];
}

const void *text_look_up(struct word_table table, const char *word, const char *noun,
                         struct parse_error *why)
{
	const char *nearest = "";
	uint32_t least = UINT32_MAX;

	for (size_t i = 0; i < table.count; i++) {
		const void *entry = (const char *)table.entries + i * table.entry_size;
		const char *name = *(const char *const *)entry;
		uint32_t distance = edit_distance(word, name);

		if (distance == 0)
			return entry;
		if (distance < least) {
			least = distance;
			nearest = name;
		}
	}
	parse_error(why, "unknown %s '%.*s'; the nearest is '%s'", noun, MAX_WORD, word, nearest);
	return NULL;
}
