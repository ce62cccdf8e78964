/* Shared by the hooks that watch for changes to the pages of registered memory. */
#pragma once

#include "pin/change.h"

/* A sanitizer calls these hooks while it starts, before it is ready to check anything. */
#define EARLY_HOOK EXPORT __attribute__((no_sanitize("address", "thread", "undefined")))
#define HAS_PINS load_relaxed(&pin_count)

#define CHANGE_BY(name) \
	((struct mapping_change){ .function = #name, .caller = __builtin_return_address(0) })

/* `number` is the system call that the hooked function would make. */
void mappings_before_call(struct mapping_change *change, long number, const long arguments[6]);
void mappings_after_call(struct mapping_change *change, long number, long result);

#define AS_WORDS(a, b, c, d, e, f, ...) \
	((const long[]){ (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f) })

/* The body of a hook whose arguments are those of the system call `number`. */
#define PASS_CALL(type, name, number, ...)                                              \
	if (!HAS_PINS)                                                                  \
		return NEXT(name)(__VA_ARGS__);                                         \
                                                                                        \
	struct mapping_change change = CHANGE_BY(name);                                 \
                                                                                        \
	mappings_before_call(&change, number, AS_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)); \
                                                                                        \
	type result = NEXT(name)(__VA_ARGS__);                                          \
                                                                                        \
	mappings_after_call(&change, number, (long)result);                             \
	return result

#define HOOK_CALL(type, name, number, parameters, ...)      \
	EARLY_HOOK type name parameters                     \
	{                                                   \
		PASS_CALL(type, name, number, __VA_ARGS__); \
	}
