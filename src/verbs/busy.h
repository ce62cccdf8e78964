/* Finds the objects that use an object, and so make its destroy fail with EBUSY. */
#pragma once

#include "verbs/context.h"

/*
 * Records the reason for an EBUSY, and reports it under --check. If the user of the object exists
 * only because a fault made its destroy fail, the object is exempted from leak reports instead.
 * `handle` is the pointer that the program holds.
 */
void explain_busy(struct sn_context *context, struct counted_object *counted, const void *handle);

/* Needs the context's lock. Ignores users that are being destroyed, or that a child destroyed. */
bool object_is_used(const struct sn_object *object);

/* Returns a user that a forked child has destroyed but the driver still has, or NULL. */
struct sn_object *object_find_user_destroyed_by_child(const struct sn_object *object);

enum {
	OBJECT_NAME_SIZE = 64
};

void object_format_name(enum object_type type, const void *handle, char text[OBJECT_NAME_SIZE]);
