/* Why an object cannot be destroyed yet. */
#pragma once

#include "verbs/context.h"

/*
 * Keeps the reason for the EBUSY, and reports it under --check. If what is in the way is there only
 * because a fault made its own destroy fail, this object is spared too. `handle` is the public one.
 */
void explain_busy(struct sn_context *context, struct counted_object *counted, const void *handle);

/* With the context's lock held. Users that are gone, or about to go, do not count. */
bool object_is_used(const struct sn_object *object);

/* A user that a forked child has destroyed and the driver still has, or NULL. */
struct sn_object *object_find_gone_user(const struct sn_object *object);

enum {
	OBJECT_NAME_SIZE = 64
};

void name_object(enum object_type type, const void *handle, char text[OBJECT_NAME_SIZE]);
