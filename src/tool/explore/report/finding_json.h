/* Findings as the entries of docs/explore.md, for --json and --state. */
#pragma once

#include <jansson.h>

#include "tool/explore/finding.h"

extern const char *const finding_list_names[LIST_COUNT];

json_t *finding_list_to_json(const struct finding_list *list);

/* Reads back what that wrote, into the arena. Returns false if it is anything else. */
bool finding_list_from_json(json_t *array, struct finding_list *list);

/* Sets "exit_status" and "exit_signal", to null where they do not apply. */
void json_set_test_ending(json_t *object, bool has_status, int wait_status);
