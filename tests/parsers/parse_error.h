/* cmocka, and a check on what a parser says. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "util/text.h"

static inline void assert_parse_error(const struct parse_error *why, const char *part)
{
	if (!strstr(why->text, part))
		fail_msg("\"%s\" lacks \"%s\"", why->text, part);
}
