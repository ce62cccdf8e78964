/*
 * Counts the objects that the program holds, in its stats file. Under --check it also reports at
 * exit those that were never destroyed.
 *
 * An object is abandoned if its context was closed before it was destroyed. It is exempt from leak
 * reports if an injected fault made its destroy fail.
 */
#include "diag/object_counts.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/leaks.h"
#include "diag/stats.h"
#include "os/fork.h"
#include "os/handover.h"

/* Guards the variables below; take no other lock inside it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object_count counts[OBJECT_TYPE_COUNT];
static struct list objects_with_stacks = { &objects_with_stacks,
	                                   &objects_with_stacks }; /* under --check */
/*
 * An estimate for leaks.c: QPs that are destroyed with none created in between count as one
 * connection.
 */
static uint64_t ended_connections;
static bool has_new_qp;
static bool is_exiting; /* the tally in leaks.c is being reported, and takes no more */

static atomic_bool has_kept_stack; /* of some object, so there may be leaks to report */

static struct {
	struct object_count counts[OBJECT_TYPE_COUNT];
	struct list objects_with_stacks;
} parent_state;

static void copy_to_stats_and_unlock(void)
{
	struct stats_header *header = stats_header();

	if (header)
		memcpy(header->objects, counts, sizeof(counts));
	pthread_mutex_unlock(&lock);
}

void object_counts_copy_to_stats(void)
{
	pthread_mutex_lock(&lock);
	copy_to_stats_and_unlock();
}

void object_counts_add(struct counted_object *object, enum object_type type)
{
	*object = (struct counted_object){ .type = type, .is_counted = true };
	list_init(&object->link);
	if (check_option_is_on() && (object->creation = malloc(sizeof(*object->creation))))
		stack_capture(object->creation);
	pthread_mutex_lock(&lock);
	if (object->creation) {
		list_append(&objects_with_stacks, &object->link);
		has_kept_stack = true;
	}
	object->ended_connections = ended_connections;
	has_new_qp |= type == OBJECT_QP;
	counts[type].live++;
	copy_to_stats_and_unlock();
}

static void uncount(struct counted_object *object, bool is_abandoned)
{
	if (!object->is_counted)
		return;
	pthread_mutex_lock(&lock);
	list_remove(&object->link);
	counts[object->type].live--;
	counts[object->type].exempt -= object->is_exempt;
	counts[object->type].abandoned += is_abandoned && !object->is_exempt;
	if (is_abandoned && object->creation && !object->is_exempt && !is_exiting)
		leaks_add(object);
	if (object->type == OBJECT_QP) {
		ended_connections += has_new_qp;
		has_new_qp = false;
	}
	copy_to_stats_and_unlock();
	free(object->creation);
	*object = (struct counted_object){ 0 };
}

void object_counts_remove(struct counted_object *object)
{
	uncount(object, false);
}

void object_counts_note_leaked(struct counted_object *object)
{
	if (object->creation && !object->is_exempt)
		misuse_here(MISUSE_OBJECTS_LEFT,
		            (struct misuse_site){ "created", object->creation }, "closed",
		            "%s was never destroyed, and its device is being closed",
		            object_type_names[object->type].one);
	uncount(object, true);
}

void object_counts_exempt_from_leaks(struct counted_object *object)
{
	pthread_mutex_lock(&lock);
	if (object->is_counted && !object->is_exempt)
		counts[object->type].exempt++;
	object->is_exempt = object->is_counted;
	copy_to_stats_and_unlock();
}

enum {
	MAX_LISTED_GROUPS = 3
};

struct leftover {
	enum object_type type;
	unsigned count;
	struct stack creation;
};

static bool is_in_group(const struct leftover *leftover, const struct counted_object *object)
{
	return leftover->type == object->type &&
	       leftover->creation.depth == object->creation->depth &&
	       memcmp(leftover->creation.addresses, object->creation->addresses,
	              object->creation->depth * sizeof(uintptr_t)) == 0;
}

/* The objects that remain at exit. */
struct leftovers {
	/* One for each call site. The spare one shows that there are too many to list. */
	struct leftover groups[MAX_LISTED_GROUPS + 1];
	unsigned group_count;
	unsigned by_type[OBJECT_TYPE_COUNT];
	struct stack newest;
	uint64_t ended_connections;
	bool has_closed_all; /* no QP is left, so no object serves an open connection */
};

static void gather_leftovers(struct leftovers *left)
{
	/* exit() may come from a signal handler that interrupted us. */
	if (pthread_mutex_trylock(&lock))
		return;
	list_for_each(node, &objects_with_stacks) {
		const struct counted_object *object =
			container_of(node, struct counted_object, link);
		unsigned i = 0;

		if (object->is_exempt)
			continue;
		leaks_add(object);
		left->by_type[object->type]++;
		left->newest = *object->creation;
		while (i < left->group_count && !is_in_group(&left->groups[i], object))
			i++;
		if (i == left->group_count && i < ARRAY_SIZE(left->groups))
			left->groups[left->group_count++] =
				(struct leftover){ .type = object->type,
				                   .creation = *object->creation };
		if (i < left->group_count)
			left->groups[i].count++;
	}
	is_exiting = true;
	left->ended_connections = ended_connections;
	left->has_closed_all = !counts[OBJECT_QP].live && !counts[OBJECT_QP].abandoned;
	pthread_mutex_unlock(&lock);
}

static void report_group(const struct leftover *group)
{
	const struct object_type_name *name = &object_type_names[group->type];
	char message[MESSAGE_SIZE];

	if (group->count == 1)
		(void)snprintf(message, sizeof(message), "%s is left at exit", name->one);
	else
		(void)snprintf(message, sizeof(message), "%u %s are left at exit", group->count,
		               name->many);
	misuse_here(MISUSE_OBJECTS_LEFT, (struct misuse_site){ "created", &group->creation },
	            "exited", "%s", message);
}

/*
 * Reports all the leftovers in one message. A program that frees nothing would otherwise get pages
 * of stacks.
 */
static void report_sum(const struct leftovers *left)
{
	char message[MESSAGE_SIZE] = "these objects are left at exit";
	const char *separator = ":";

	for (unsigned type = 0; type < OBJECT_TYPE_COUNT; type++) {
		size_t used = strlen(message);

		if (left->by_type[type] == 1)
			(void)snprintf(message + used, sizeof(message) - used, "%s %s", separator,
			               object_type_names[type].one);
		else if (left->by_type[type])
			(void)snprintf(message + used, sizeof(message) - used, "%s %u %s",
			               separator, left->by_type[type],
			               object_type_names[type].many);
		separator = left->by_type[type] ? "," : separator;
	}
	misuse_at(MISUSE_OBJECTS_LEFT,
	          (struct misuse_site){ "created, the newest of them,", &left->newest },
	          (struct misuse_site){ 0 }, "%s", message);
}

static void report_leftovers(int status, void *unused)
{
	static struct leftovers left;

	gather_leftovers(&left);
	if (left.group_count > MAX_LISTED_GROUPS)
		report_sum(&left);
	for (unsigned i = 0; left.group_count <= MAX_LISTED_GROUPS && i < left.group_count; i++)
		report_group(&left.groups[i]);
	if (left.has_closed_all)
		leaks_report(left.ended_connections);
}

/* An exit handler that is registered now runs after all destructors, which may yet free objects. */
__attribute__((destructor)) static void before_exit(void)
{
	if (has_kept_stack && !forked_child_will_take_over())
		on_exit(report_leftovers, NULL);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/*
 * A forked child starts with no objects (see os/fork.h). The copied list head is only ever copied
 * back, since the parent's objects still point at `objects_with_stacks`.
 */
static void set_aside_parent_state(void)
{
	memcpy(parent_state.counts, counts, sizeof(counts));
	parent_state.objects_with_stacks = objects_with_stacks;
	memset(counts, 0, sizeof(counts));
	list_init(&objects_with_stacks);
	is_exiting = false;
	leaks_forget();
}

static void take_over(void)
{
	memcpy(counts, parent_state.counts, sizeof(counts));
	objects_with_stacks = parent_state.objects_with_stacks;
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_OBJECT_COUNTS,
	              (struct fork_handlers){ .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}
