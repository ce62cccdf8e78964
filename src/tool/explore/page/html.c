/* Writes HTML in which a program's text stays text. */
#include <stdarg.h>

#include "tool/common/json.h"
#include "tool/explore/page/page.h"

#define CONTROL_PICTURES 0x2400
#define DELETE_PICTURE 0x2421

/* The length of a character that is invisible or reorders its neighbours, or else 0. */
static size_t invisible_length(const char *text, unsigned *code)
{
	const uint8_t *bytes = (const uint8_t *)text;

	if (bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0) {
		*code = bytes[1];
		return 2;
	}
	if (bytes[0] != 0xe2 || !bytes[1] || !bytes[2])
		return 0;
	*code = 0x2000 | (bytes[1] & 0x3fU) << 6 | (bytes[2] & 0x3fU);
	return (*code >= 0x202a && *code <= 0x202e) || (*code >= 0x2066 && *code <= 0x2069) ? 3 : 0;
}

static bool is_control(char letter)
{
	return ((uint8_t)letter < ' ' && letter != '\n' && letter != '\t') || letter == 0x7f;
}

static void write_text(FILE *out, const char *bytes)
{
	json_t *valid = json_of_text(bytes);

	for (const char *text = json_string_value(valid); *text; text++) {
		unsigned code;
		size_t length = invisible_length(text, &code);

		if (length) {
			(void)fprintf(out, "[U+%04X]", code);
			text += length - 1;
		} else if (strchr("<>&\"", *text)) {
			(void)fprintf(out, "&#%d;", *text);
		} else if (is_control(*text)) {
			(void)fprintf(out, "&#%d;",
			              *text == 0x7f ? DELETE_PICTURE : CONTROL_PICTURES + *text);
		} else {
			(void)fputc(*text, out);
		}
	}
	json_decref(valid);
}

bool html_keeps_text(const char *text)
{
	json_t *valid = json_string(text);
	bool is_kept = valid;

	json_decref(valid);
	for (unsigned code; is_kept && *text; text++)
		is_kept = !is_control(*text) && !invisible_length(text, &code);
	return is_kept;
}

void html_print(FILE *out, const char *markup, ...)
{
	va_list arguments;

	va_start(arguments, markup);
	for (; *markup; markup++) {
		if (*markup != '%' || *++markup == '%')
			(void)fputc(*markup, out);
		else if (*markup == 's')
			write_text(out, va_arg(arguments, const char *));
		else
			(void)fprintf(out, "%u", va_arg(arguments, unsigned));
	}
	va_end(arguments);
}
