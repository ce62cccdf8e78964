/* Lets a program that was built with gcc's AddressSanitizer start, although we are loaded first. */
#include "util/base.h"

EXPORT const char *__asan_default_options(void);

/* Called before the sanitizer is ready to check anything. */
__attribute__((no_sanitize("address", "thread"))) EXPORT const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
