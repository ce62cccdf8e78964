/*
 * A device and a context, laid out as libibverbs' inline functions and the vendors' libraries
 * expect, and the record of what the program has made in a context.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "diag/object_counts.h"
#include "driver/device.h"
#include "os/handover.h"
#include "verbs/event_queue.h"

struct sn_device {
	struct ibv_device ibv;
	char vendor_probe[256]; /* zeroes: vendors' libraries look here for their own table */
	const struct device_spec *spec;
};

enum {
	CONTEXT_EVENTS = 4
};

struct sn_context {
	struct drv_device *device;
	struct drv_client client;
	struct counted_object counted;
	struct list link;             /* among the process's contexts */
	bool inherited;               /* through fork: it is the parent's; see inherited.h */
	bool is_offered;              /* it was the parent's own, so a takeover makes it ours */
	struct ibv_context *in_child; /* where a child then creates its objects */
	char stats[PATH_MAX];         /* the owner's, by which a child reaches it */
	bool closing;                 /* nobody is left to acknowledge an event */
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
	/* Only has the device forget a key; see drv_mr_revoke(). NULL for other kinds. */
	int (*revoke)(void *object);
	const int *event_types; /* enum ibv_event_type */
	size_t event_count;
};

/* The first member of every object. */
struct sn_object {
	const struct object_kind *kind;
	struct sn_context *context;
	struct list link;
	struct event_counter *events; /* one for each of its kind's */
	const void *handle;           /* what the program holds */
	struct counted_object counted;
	enum object_type type;
	uint64_t serial;      /* names it between a child and its parent */
	atomic_bool is_going; /* the program has asked to destroy it */
	atomic_bool
		is_gone;  /* a forked child has destroyed it; the memory stays with the context */
	bool is_released; /* the driver has let go of one that is gone */
};

static inline bool context_is_inherited(const struct sn_context *context)
{
	handover_settle(HANDOVER_WELCOME);
	return context->inherited;
}

static inline struct sn_context *context_of(struct ibv_context *ibv)
{
	return container_of(ibv, struct sn_context, verbs.context);
}

static inline const struct device_spec *spec_of(struct ibv_context *ibv)
{
	return container_of(ibv->device, struct sn_device, ibv)->spec;
}

static inline struct hw_port_status port_of(struct ibv_context *ibv)
{
	struct hw_port_status status = { .is_up = true };

	if (context_is_inherited(context_of(ibv)))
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

bool context_has_only(struct sn_context *context, const struct sn_object *object);

/* Returns a zeroed object, or NULL with errno set. */
void *object_new(struct ibv_context *context, const struct object_kind *kind);

/* Ends a create. With an error it frees the object and returns NULL; otherwise returns `handle`. */
void *object_created(struct sn_object *object, int error, void *handle);

/* Returns 0, or ENOENT if a forked child has destroyed it. */
int object_check_present(const struct sn_object *object);

/* A destroy verb. Waits for the events that the program has read to be acknowledged. */
int object_destroy(struct sn_object *object);

/* Whether a destroy cannot be done here and now. object_destroy() then finds another way. */
bool object_destroy_is_indirect(struct sn_object *object);

/* The same as object_destroy(), for a verb that has made its own entry. */
int object_destroy_entered(struct sn_object *object);

/* What a program leaves behind when it closes a context goes with it, as in the kernel. */
void object_destroy_all(struct sn_context *context);

/* The part of that which a signal handler can do: the device lets go of the program's memory. */
void object_revoke_all(struct sn_context *context);

void object_raise(struct sn_object *object, enum ibv_event_type type, struct fault_context site,
                  uint32_t number);
void object_acknowledge(struct sn_object *object, enum ibv_event_type type);
