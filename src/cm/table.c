/*
 * Allocates and frees connections, and finds them in three trees: by our communication id, by the
 * id in the peer's request, and by the peer's QP.
 */
#include <assert.h>
#include <search.h>
#include <stdlib.h>

#include "cm/private.h"

enum {
	MAX_ENDED_KEPT = 256
};

static int compare_u32(uint32_t a, uint32_t b)
{
	return (a > b) - (a < b);
}

static int compare_peer_gids(const struct cm_connection *a, const struct cm_connection *b)
{
	return memcmp(&a->path.remote.gid, &b->path.remote.gid, sizeof(struct gid));
}

static int by_local_id(const void *left, const void *right)
{
	const struct cm_connection *a = left;
	const struct cm_connection *b = right;

	return compare_u32(a->local_id, b->local_id);
}

static int by_request(const void *left, const void *right)
{
	const struct cm_connection *a = left;
	const struct cm_connection *b = right;

	return a->remote_id != b->remote_id ? compare_u32(a->remote_id, b->remote_id)
	                                    : compare_peer_gids(a, b);
}

/*
 * Also compares the peer's process. A program with no QP yet makes up a QP number, and two
 * processes may pick the same one. The QPN block in a communication id identifies the process.
 */
static int by_remote_qp(const void *left, const void *right)
{
	const struct cm_connection *a = left;
	const struct cm_connection *b = right;
	int result = compare_u32(a->theirs.qpn, b->theirs.qpn);

	if (!result)
		result = compare_u32(comm_id_qpn_block(a->remote_id),
		                     comm_id_qpn_block(b->remote_id));
	return result ? result : compare_peer_gids(a, b);
}

static struct cm_connection *connection_at(void *node)
{
	return node ? *(struct cm_connection **)node : NULL;
}

struct cm_connection *cm_find_by_id(struct cm *cm, uint32_t local_id)
{
	struct cm_connection key;

	key.local_id = local_id;
	return connection_at(tfind(&key, &cm->by_local_id, by_local_id));
}

struct cm_connection *cm_find_by_request(struct cm *cm, const struct gid *from, uint32_t request_id)
{
	struct cm_connection key;

	key.path.remote.gid = *from;
	key.remote_id = request_id;
	return connection_at(tfind(&key, &cm->by_request, by_request));
}

/* Gives the connection an unused id and adds it to the trees. Returns false if out of memory. */
static bool insert(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;
	const struct cm_connection *holder;

	do {
		connection->local_id = comm_id_of(cm->agent.gsi.qp.qpn, ++*cm->serial);
		holder = connection_at(tsearch(connection, &cm->by_local_id, by_local_id));
	} while (holder && holder != connection);
	if (!holder)
		return false;
	if (!connection->is_passive || tsearch(connection, &cm->by_request, by_request))
		return true;
	tdelete(connection, &cm->by_local_id, by_local_id);
	return false;
}

/* `request_id` is the peer's, or 0 for a request of ours. Returns NULL if there is no room. */
struct cm_connection *cm_connection_new(struct cm *cm, const struct cm_path *path,
                                        uint32_t request_id)
{
	if (cm->connection_count == COMM_ID_SERIALS ||
	    timer_heap_reserve(&cm->timers, cm->connection_count + 1))
		return NULL;

	struct cm_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return NULL;
	*connection = (struct cm_connection){
		.state = request_id ? CM_REQ_RECEIVED : CM_REQ_SENT,
		.is_passive = request_id != 0,
		.path = *path,
		.cm = cm,
		.references = 1,
		.remote_id = request_id,
		.timer.expire = cm_on_timer,
	};
	if (!insert(connection)) {
		free(connection);
		return NULL;
	}
	cm->connection_count++;
	list_init(&connection->link);
	list_append(&cm->connections, &connection->link);
	return connection;
}

void cm_connection_put(struct cm_connection *connection)
{
	/* Each MAD in flight holds a reference, and so does the caller. */
	assert(connection->references > connection->in_flight);
	if (--connection->references)
		return;
	connection->cm->connection_count--;
	free(connection);
}

static void take_off_tables(struct cm_connection *connection)
{
	tdelete(connection, &connection->cm->by_local_id, by_local_id);
	if (connection->is_passive)
		tdelete(connection, &connection->cm->by_request, by_request);
	cm_connection_put(connection);
}

/* Removes a connection from the list of ended ones, and from the trees. */
void cm_connection_forget(struct cm_connection *connection)
{
	connection->cm->ended_count--;
	list_remove(&connection->link);
	take_off_tables(connection);
}

/*
 * For a connection that has closed and has no owner. A passive one stays in the trees until
 * MAX_ENDED_KEPT more have ended, so that a repeat of its request is recognised.
 */
void cm_connection_end(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;

	list_remove(&connection->link);
	if (!connection->is_passive) {
		take_off_tables(connection);
		return;
	}
	if (cm->ended_count == MAX_ENDED_KEPT)
		cm_connection_forget(cm_connection_of(cm->ended.next));
	cm->ended_count++;
	list_append(&cm->ended, &connection->link);
}

/*
 * Records that this connection uses the peer's QP, and returns NULL. If another connection already
 * uses that QP, returns that one.
 */
struct cm_connection *cm_claim_remote_qp(struct cm_connection *connection)
{
	/* A UD QP serves many peers, and numbers 0 and 1 name no connected QP. */
	if (connection->is_sidr || connection->theirs.qpn <= GSI_QPN)
		return NULL;

	struct cm_connection *holder =
		connection_at(tsearch(connection, &connection->cm->by_remote_qp, by_remote_qp));

	connection->holds_remote_qp = holder == connection;
	return connection->holds_remote_qp ? NULL : holder;
}

void cm_release_remote_qp(struct cm_connection *connection)
{
	if (connection->holds_remote_qp)
		tdelete(connection, &connection->cm->by_remote_qp, by_remote_qp);
	connection->holds_remote_qp = false;
}
