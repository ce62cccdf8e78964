/*
 * A device and a context, laid out as libibverbs' inline functions and the vendors' libraries
 * expect, and the record of what the program has made in a context.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "driver/device.h"
#include "verbs/event_queue.h"
#include "wiring/census.h"

struct shadow_device {
	struct ibv_device ibv;
	char vendor_probe[256]; /* zeroes: vendors' libraries look here for their own table */
	const struct device_spec *spec;
};

enum {
	CONTEXT_EVENTS = 4
};

struct shadow_context {
	struct drv_device *device;
	struct drv_client client;
	struct census_entry census;
	struct list link; /* among the process's contexts */
	bool inherited;   /* through fork: it is the parent's, and we leave it alone */
	bool closing;     /* nobody is left to acknowledge an event */
	struct event_queue async;
	struct event_counter events[CONTEXT_EVENTS];
	pthread_mutex_t lock; /* guards the list */
	struct list objects;  /* oldest first, so each comes after those that it uses */

	char newer_operations[1024]; /* zeroes: verbs_context grows downward in newer headers */
	struct verbs_context verbs;
};

/* What differs between kinds of object, for destroying one. */
struct object_kind {
	enum fault_verb create_verb;
	enum fault_verb destroy_verb;
	size_t size;
	/* Has the driver destroy it. After that it raises no event. Returns 0 or EBUSY. */
	int (*destroy)(void *object);
	const int *event_types; /* enum ibv_event_type */
	size_t event_count;
};

/* The first member of every object. */
struct shadow_object {
	const struct object_kind *kind;
	struct shadow_context *context;
	struct list link;
	struct event_counter *events; /* one for each of its kind's */
	const void *handle;           /* what the program holds */
	struct census_entry census;
};

static inline struct shadow_context *context_of(struct ibv_context *ibv)
{
	return container_of(ibv, struct shadow_context, verbs.context);
}

static inline const struct device_spec *spec_of(struct ibv_context *ibv)
{
	return container_of(ibv->device, struct shadow_device, ibv)->spec;
}

static inline struct hw_port_status port_of(struct ibv_context *ibv)
{
	struct hw_port_status status = { .is_up = true };

	if (context_of(ibv)->inherited)
		memcpy(status.gids, spec_of(ibv)->gids, sizeof(status.gids));
	else
		drv_query_port(context_of(ibv)->device, &status);
	return status;
}

static inline int verb_status(const char *function, int error)
{
	if (unlikely(error)) {
		explain_failed_verb(function, error);
		errno = error;
	}
	return error;
}

static inline void *verb_failure(const char *function, int error)
{
	verb_status(function, error);
	return NULL;
}

/* For the verbs that return a pointer. */
#define fail_with(error) verb_failure(__func__, error)

/* For the verbs that return the errno. They set it too, as programs go on to call perror(). */
#define status_of(error) verb_status(__func__, error)

struct ibv_device *verbs_device_of(const struct device_spec *spec);

bool context_has_only(struct shadow_context *context, const struct shadow_object *object);

/* Returns a zeroed object, or NULL with errno set. */
void *object_new(struct ibv_context *context, const struct object_kind *kind);

/* Ends a create. With an error it frees the object and returns NULL; otherwise returns `handle`. */
void *object_created(struct shadow_object *object, int error, void *handle);

/* A destroy verb. Waits for the events that the program has read to be acknowledged. */
int object_destroy(struct shadow_object *object);

/* The same, for a verb that has made its own entry. */
int object_destroy_entered(struct shadow_object *object);

/* What a program leaves behind when it closes a context goes with it, as in the kernel. */
void object_destroy_all(struct shadow_context *context);

void object_raise(struct shadow_object *object, enum ibv_event_type type, struct fault_site site,
                  uint32_t number);
void object_acknowledge(struct shadow_object *object, enum ibv_event_type type);
