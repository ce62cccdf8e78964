#include "tool/explore/document.h"

#include <stdarg.h>
#include <stdio.h>

#include "tool/common/memory.h"

void put_text(json_t *object, const char *key, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	put(object, key, json_of_text(memory_or_exit(text)));
	free(text);
}
