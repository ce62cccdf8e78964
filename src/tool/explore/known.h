/* The findings that --known accepts. */
#pragma once

#include <stdbool.h>

struct observation;

struct known_ids {
	const char **at;
	unsigned count;
};

/* Returns 0, or an errno after saying why. */
int known_read(const char *path, struct known_ids *known);

/* An id with no suffix accepts its whole group. */
bool known_id_accepts(const char *known_id, const struct observation *finding);

/* The id that accepts a finding, the exact one if it is there; or NULL. */
const char *known_find(const struct known_ids *known, const struct observation *finding);
