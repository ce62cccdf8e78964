/*
 * Devices and contexts, laid out as libibverbs' inline functions and the vendors' libraries expect,
 * and the part that all objects of a context have in common.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "diag/object_counts.h"
#include "driver/device.h"
#include "os/handover.h"
#include "verbs/event_queue.h"
#include "verbs/quota.h"

struct sn_device {
	struct ibv_device ibv;
	char vendor_probe[256]; /* zeroes: vendors' libraries look here for their own table */
	const struct device_spec *spec;
};

enum {
	PORT_EVENTS = 3,
	CONTEXT_EVENTS = 1 + MAX_PORTS * PORT_EVENTS, /* the device's death, and then each port's */
};

struct sn_context {
	struct drv_device *device;
	struct drv_client client;
	struct counted_object counted;
	struct list link;                      /* among the process's contexts */
	bool inherited;                        /* the parent owns it; see inherited.h */
	bool was_owned_by_parent;              /* becomes ours if we take over; see os/handover.h */
	struct ibv_context *child_replacement; /* holds the objects that a child creates */
	char stats_path[PATH_MAX];             /* by which a child reaches the owner */
	bool closing;                          /* destroys wait for no acknowledgement */
	int (*req_notify_cq)(struct ibv_cq *cq,
	                     int solicited_only); /* if the adapter replaces it */
	struct event_queue async;
	struct event_counter events[CONTEXT_EVENTS];
	/* Guards `objects`, each one's `counted.creation`, and an MR's `ibv.pd`. */
	pthread_mutex_t lock;
	struct list objects; /* oldest first, so each comes after those that it uses */
	/* Held while the driver destroys what a forked child has destroyed. Taken before `lock`. */
	pthread_mutex_t release_lock;

	char room_for_newer_ops[1024]; /* zeroes: verbs_context grows downward in newer headers */
	struct verbs_context verbs;
};

/* What differs between kinds of object, for destroying one. */
struct object_kind {
	enum fault_verb create_verb;
	enum fault_verb destroy_verb;
	size_t size;
	/* Destroys the object in the driver, after which it raises no event. Returns 0 or EBUSY. */
	int (*destroy)(void *object);
	/* Revokes the key but keeps the object; see drv_mr_revoke(). NULL if it has no key. */
	int (*revoke)(void *object);
	const int *event_types; /* enum ibv_event_type */
	size_t event_count;
};

/* The first member of every object. */
struct sn_object {
	const struct object_kind *kind;
	struct sn_context *context;
	struct list link;
	struct event_counter *events; /* one for each of kind->event_types */
	const void *handle;           /* what the program holds */
	struct counted_object counted;
	struct quota quota;
	enum object_type type;
	uint64_t serial;                    /* identifies it in a child's request */
	atomic_bool is_being_destroyed;     /* the program has asked to destroy it */
	atomic_bool is_destroyed_by_child;  /* its memory stays until the context closes */
	atomic_bool is_destroyed_in_driver; /* after that, the driver destroyed it too */
};

/* Whether this is a forked child, and the context is still its parent's. May wait to find out. */
static inline bool context_is_inherited(const struct sn_context *context)
{
	handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);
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

static inline struct hw_port_status port_status_of(struct ibv_context *ibv)
{
	struct hw_port_status status = { 0 };

	if (context_is_inherited(context_of(ibv)))
		memcpy(status.gids, spec_of(ibv)->gids, sizeof(status.gids));
	else
		drv_query_port(context_of(ibv)->device, &status);
	return status;
}

static inline int set_errno_for(const char *function, int error)
{
	if (unlikely(error)) {
		explain_failed_verb(function, error);
		errno = error;
	}
	return error;
}

static inline void *null_with_errno_for(const char *function, int error)
{
	set_errno_for(function, error);
	return NULL;
}

/* Logs the failure, sets errno and gives NULL, for the verbs that return a pointer. */
#define null_with_errno(error) null_with_errno_for(__func__, error)

/*
 * Gives `error`, for the verbs that return an errno. If it is not 0, logs it and sets errno too, as
 * programs go on to call perror().
 */
#define set_errno(error) set_errno_for(__func__, error)

/* The port that an event of a context is about, given the event's source; or 0. */
unsigned context_event_port(const struct sn_context *context, const void *source);

struct ibv_device *verbs_device_of(const struct device_spec *spec);

bool context_has_only(struct sn_context *context, const struct sn_object *object);

/* Returns a zeroed object, or NULL with errno set. */
void *object_new(struct ibv_context *context, const struct object_kind *kind);

/* Finishes a create verb. Returns `handle`, or on an error frees the object and returns NULL. */
void *object_finish_create(struct sn_object *object, int error, void *handle);

/* Returns 0, or ENOENT if a forked child has destroyed it. */
int refuse_if_destroyed_by_child(const struct sn_object *object);

/* Implements a destroy verb. Waits until the events that the program has read are acknowledged. */
int object_destroy(struct sn_object *object);

/* Whether object_destroy() must ask the parent process, or defer the destroy. */
bool object_destroy_is_handed_off(struct sn_object *object);

/* Like object_destroy(), for a verb that has already made the checks of entry.h. */
int object_destroy_prechecked(struct sn_object *object);

/* Destroys the objects that are left in a context when it is closed, as Linux does. */
void object_destroy_all(struct sn_context *context);

/*
 * Revokes every key in the context, so that the device no longer touches the program's memory.
 * Unlike object_destroy_all(), it can run in a signal handler that interrupted the data path.
 */
void object_revoke_all(struct sn_context *context);

void object_raise_event(struct sn_object *object, enum ibv_event_type type,
                        struct fault_context fault_context, uint32_t number);
void object_acknowledge_event(struct sn_object *object, enum ibv_event_type type);
