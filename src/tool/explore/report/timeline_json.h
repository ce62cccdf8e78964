/* A finding's timeline as JSON, for --json and --state. */
#pragma once

#include <jansson.h>

#include "tool/explore/timeline/timeline.h"

json_t *timeline_to_json(const struct timeline *timeline);

/* It is in the arena. Returns NULL if `object` is NULL or malformed. */
const struct timeline *timeline_from_json(json_t *object);
