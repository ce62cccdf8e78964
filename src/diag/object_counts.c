/*
 * Keeps the object counts, and under --check reports at exit the objects that were never destroyed.
 */
#include "diag/object_counts.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/stats.h"
#include "os/fork.h"
#include "os/handover.h"

/* Guards the variables below; take no other lock inside it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object_count counts[OBJECT_TYPE_COUNT];
static struct list traced = { &traced, &traced }; /* the entries that have a stack */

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
	char message[MESSAGE_SIZE];

	if (entry->creation && !entry->is_exempt) {
		(void)snprintf(message, sizeof(message),
		               "%s was never destroyed, and its device is being closed",
		               object_type_names[entry->type].one);
		misuse_report_here(message, (struct misuse_site){ "created", entry->creation },
		                   "closed");
	}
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

/* Groups the remaining objects by the call site that created them. Returns the number of groups. */
static size_t gather_leftovers(struct leftover *leftovers, size_t room)
{
	size_t count = 0;

	/* exit() may come from a signal handler that interrupted us. */
	if (pthread_mutex_trylock(&lock))
		return 0;
	list_for_each(node, &traced) {
		const struct counted_object *entry =
			container_of(node, struct counted_object, link);
		size_t i = 0;

		if (entry->is_exempt)
			continue;
		while (i < count && !is_like(&leftovers[i], entry))
			i++;
		if (i == count && count < room)
			leftovers[count++] = (struct leftover){ entry->type, 0, *entry->creation };
		if (i < count)
			leftovers[i].count++;
	}
	pthread_mutex_unlock(&lock);
	return count;
}

static void report_leftovers(int status, void *unused)
{
	static struct leftover leftovers[32];
	size_t count = gather_leftovers(leftovers, ARRAY_SIZE(leftovers));
	char message[MESSAGE_SIZE];

	for (const struct leftover *left = leftovers; left != leftovers + count; left++) {
		const struct object_type_name *name = &object_type_names[left->type];

		if (left->count == 1)
			(void)snprintf(message, sizeof(message), "%s is left at exit", name->one);
		else
			(void)snprintf(message, sizeof(message), "%u %s are left at exit",
			               left->count, name->many);
		misuse_report_here(message, (struct misuse_site){ "created", &left->creation },
		                   "exited");
	}
}

/* An exit handler that is registered now runs after all destructors, which may yet free objects. */
__attribute__((destructor)) static void before_exit(void)
{
	if (!list_is_empty(&traced) && !handover_is_likely())
		on_exit(report_leftovers, NULL);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/* The parent's entries are left as they are, and still point at `traced`. */
static void disown(void)
{
	memcpy(parents.counts, counts, sizeof(counts));
	parents.traced = traced;
	memset(counts, 0, sizeof(counts));
	list_init(&traced);
}

static void take_over(void)
{
	memcpy(counts, parents.counts, sizeof(counts));
	traced = parents.traced;
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_watch(FORK_OBJECT_COUNTS, (struct fork_handlers){ .in_child = after_fork_in_child,
	                                                       .disown = disown,
	                                                       .take_over = take_over });
}
