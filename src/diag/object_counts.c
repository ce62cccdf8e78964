/*
 * Keeps the object counts, and under --check reports at exit the objects that were never destroyed.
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
static struct list traced = { &traced, &traced }; /* the entries that have a stack */
/* QPs that are destroyed with none created in between count as one connection. */
static uint64_t ended_connections;
static bool has_new_qp;

static struct {
	struct object_count counts[OBJECT_TYPE_COUNT];
	struct list traced;
} parents;

static void publish_and_unlock(void)
{
	struct stats_header *header = stats_header();

	if (header)
		memcpy(header->objects, counts, sizeof(counts));
	pthread_mutex_unlock(&lock);
}

void object_counts_publish(void)
{
	pthread_mutex_lock(&lock);
	publish_and_unlock();
}

void object_counts_add(struct counted_object *entry, enum object_type type)
{
	*entry = (struct counted_object){ .type = type, .is_counted = true };
	list_init(&entry->link);
	if (misuse_is_checked() && (entry->creation = malloc(sizeof(*entry->creation))))
		stack_capture(entry->creation);
	pthread_mutex_lock(&lock);
	if (entry->creation)
		list_append(&traced, &entry->link);
	entry->ended_connections = ended_connections;
	has_new_qp |= type == OBJECT_QP;
	counts[type].live++;
	publish_and_unlock();
}

static void uncount(struct counted_object *entry, bool is_abandoned)
{
	if (!entry->is_counted)
		return;
	pthread_mutex_lock(&lock);
	list_remove(&entry->link);
	counts[entry->type].live--;
	counts[entry->type].exempt -= entry->is_exempt;
	counts[entry->type].abandoned += is_abandoned && !entry->is_exempt;
	if (is_abandoned && entry->creation && !entry->is_exempt)
		leaks_add(entry);
	if (entry->type == OBJECT_QP) {
		ended_connections += has_new_qp;
		has_new_qp = false;
	}
	publish_and_unlock();
	free(entry->creation);
	*entry = (struct counted_object){ 0 };
}

void object_counts_remove(struct counted_object *entry)
{
	uncount(entry, false);
}

void object_counts_abandon(struct counted_object *entry)
{
	if (entry->creation && !entry->is_exempt)
		misuse_here(MISUSE_OBJECTS_LEFT, (struct misuse_site){ "created", entry->creation },
		            "closed", "%s was never destroyed, and its device is being closed",
		            object_type_names[entry->type].one);
	uncount(entry, true);
}

void object_counts_exempt(struct counted_object *entry)
{
	pthread_mutex_lock(&lock);
	if (entry->is_counted && !entry->is_exempt)
		counts[entry->type].exempt++;
	entry->is_exempt = entry->is_counted;
	publish_and_unlock();
}

enum {
	MAX_LISTED_GROUPS = 3
};

struct leftover {
	enum object_type type;
	unsigned count;
	struct stack creation;
};

static bool is_like(const struct leftover *leftover, const struct counted_object *entry)
{
	return leftover->type == entry->type &&
	       leftover->creation.depth == entry->creation->depth &&
	       memcmp(leftover->creation.addresses, entry->creation->addresses,
	              entry->creation->depth * sizeof(uintptr_t)) == 0;
}

/* The objects that remain at exit. */
struct leftovers {
	struct leftover
		groups[MAX_LISTED_GROUPS + 1]; /* by call site; a full list has overflowed */
	unsigned group_count;
	unsigned by_type[OBJECT_TYPE_COUNT];
	struct stack newest;
	bool has_closed_all; /* no QP is left, so no object serves an open connection */
};

static void gather_leftovers(struct leftovers *left)
{
	/* exit() may come from a signal handler that interrupted us. */
	if (pthread_mutex_trylock(&lock))
		return;
	list_for_each(node, &traced) {
		const struct counted_object *entry =
			container_of(node, struct counted_object, link);
		unsigned i = 0;

		if (entry->is_exempt)
			continue;
		leaks_add(entry);
		left->by_type[entry->type]++;
		left->newest = *entry->creation;
		while (i < left->group_count && !is_like(&left->groups[i], entry))
			i++;
		if (i == left->group_count && i < ARRAY_SIZE(left->groups))
			left->groups[left->group_count++] =
				(struct leftover){ .type = entry->type,
				                   .creation = *entry->creation };
		if (i < left->group_count)
			left->groups[i].count++;
	}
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

/* A program that frees nothing would otherwise get pages of stacks. */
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
		leaks_report(ended_connections);
}

/* An exit handler that is registered now runs after all destructors, which may yet free objects. */
__attribute__((destructor)) static void before_exit(void)
{
	if ((!list_is_empty(&traced) || leaks_exist()) && !handover_is_likely())
		on_exit(report_leftovers, NULL);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/*
 * A forked child starts with no objects (see os/fork.h). The parent's entries are left as they are,
 * and still point at `traced`.
 */
static void disown(void)
{
	memcpy(parents.counts, counts, sizeof(counts));
	parents.traced = traced;
	memset(counts, 0, sizeof(counts));
	list_init(&traced);
	leaks_forget();
}

static void take_over(void)
{
	memcpy(counts, parents.counts, sizeof(counts));
	traced = parents.traced;
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_OBJECT_COUNTS, (struct fork_handlers){ .in_child = after_fork_in_child,
	                                                          .disown = disown,
	                                                          .take_over = take_over });
}
