/* Builds the JSON of docs/report.md from a snapshot. Each json_t * returned is a new reference. */
#pragma once

#include <jansson.h>

#include "tool/common/child.h"
#include "tool/common/snapshot.h"

extern const char *const stats_kind_names[STATS_KIND_COUNT];

/* Makes Jansson exit if memory runs out, so that callers need not check its results. */
void json_prepare(void);

/* A byte that is not part of valid UTF-8 becomes U+FFFD. */
json_t *json_of_text(const char *text);

/* Sets "exit_status" and "signal" from a wait status. */
void json_set_exit_status(json_t *object, int wait_status);

/* An object with the format's name and version. */
json_t *json_of_document(const char *format);

/* Adds the faults and the processes. `outcome` is that of our child, or NULL if we had none. */
void json_add_snapshot(json_t *document, const struct snapshot *snapshot,
                       const struct child_outcome *outcome);
