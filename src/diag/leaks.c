/*
 * For --check: finds the call sites that leak an object with each connection, as a server that
 * would run an adapter out of resources does.
 *
 * Each object records how many connections had ended when it was created, so objects with different
 * counts belong to different connections.
 */
#include "diag/leaks.h"

enum {
	MAX_SITES = 64,
	MIN_CONNECTIONS = 3,
};

struct leak {
	enum object_type type;
	unsigned objects;
	unsigned connections; /* how many connections its objects belong to */
	uint64_t last_ended_connections;
	struct stack creation;
};

static struct leak leaks[MAX_SITES];
static unsigned leak_count;

/* Only the call itself is compared, since connections may reach it by several paths. */
static bool is_from(const struct leak *leak, const struct counted_object *object)
{
	return leak->type == object->type && leak->creation.depth && object->creation->depth &&
	       leak->creation.addresses[0] == object->creation->addresses[0];
}

void leaks_add(const struct counted_object *object)
{
	struct leak *leak = leaks;

	while (leak != leaks + leak_count && !is_from(leak, object))
		leak++;
	if (leak == leaks + MAX_SITES)
		return;
	if (leak == leaks + leak_count) {
		*leak = (struct leak){ .type = object->type, .creation = *object->creation };
		leak_count++;
	}
	leak->connections +=
		!leak->objects || leak->last_ended_connections != object->ended_connections;
	leak->last_ended_connections = object->ended_connections;
	leak->objects++;
}

void leaks_report(uint64_t ended_connections)
{
	for (const struct leak *leak = leaks; leak != leaks + leak_count; leak++) {
		/* A cache or a pool grows with only some connections, and then stops. */
		if (leak->connections < MIN_CONNECTIONS ||
		    leak->connections <= ended_connections / 2)
			continue;
		misuse_at(MISUSE_LEAK_PER_CONNECTION,
		          (struct misuse_site){ "the objects were created", &leak->creation },
		          (struct misuse_site){ 0 },
		          "a leak grows with each connection: %u %s from %u connections were never "
		          "destroyed",
		          leak->objects, object_type_names[leak->type].many, leak->connections);
	}
}

void leaks_forget(void)
{
	leak_count = 0;
}
