/* Outcomes, observations and findings are JSON objects. These read and fill them in. */
#pragma once

#include <string.h>

#include "tool/common/json.h"

/* Empty if there is none. */
static inline const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static inline bool text_is(const json_t *object, const char *key, const char *text)
{
	return strcmp(text_of(object, key), text) == 0;
}

static inline uint64_t number_of(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline bool flag_of(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* It takes over `value`. */
static inline void put(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

static inline void put_number(json_t *object, const char *key, uint64_t number)
{
	put(object, key, json_integer((json_int_t)number));
}

__attribute__((format(printf, 3, 4))) void put_text(json_t *object, const char *key,
                                                    const char *format, ...);

#define for_each_item(item, array)                                                               \
	for (json_t * item, *item##_all = (array), *item##_once = item##_all; item##_once;       \
	     item##_once = NULL)                                                                 \
		for (size_t item##_index = 0; (item = json_array_get(item##_all, item##_index)); \
		     item##_index++)
