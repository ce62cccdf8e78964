/* Formats a process's diagnosis as text or JSON, with stacks resolved to files and lines. */
#pragma once

#include <jansson.h>

#include "diag/diagnosis.h"

/* Calls `print` with each line of the stacks in a report of API misuse, already indented. */
void explanation_print_stacks(const struct diagnosis *diagnosis, void (*print)(const char *line));

/* Adds "diagnosis", "diagnosis_omitted" and "objects" to a process's object. */
void explanation_add_to_json(json_t *object, const struct stats_copy *process);
