/* The shared-memory link, between two members in this process. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "link/shm/ring.h"
#include "link/shm/shm.h"
#include "support/test.h"

static const struct gid address = { .raw = { 0xfe, 0x80, [15] = 1 } };
static char folder[PATH_MAX];
static struct link *sender, *receiver;
static struct link_path *path;
static unsigned deliveries, resumptions;

static void count_delivery(struct link_sink *sink, struct link_path *from,
                           const struct packet *packet, const void *payload)
{
	deliveries++;
}

static void ignore_connection(struct link_sink *sink, struct link_path *connected)
{
}

static void count_resumption(struct link_sink *sink, struct link_path *writable)
{
	resumptions++;
}

static bool receive_on(struct link *link)
{
	struct link_sink sink = { .deliver = count_delivery,
		                  .writable = count_resumption,
		                  .connected = ignore_connection };

	return link->ops->receive(link, &sink);
}

static void open_receiver(void)
{
	uint32_t qpn;

	assert_int_equal(shm_link_open(folder, &address, 1, &receiver), 0);
	assert_int_equal(receiver->ops->lease_qpns(receiver, &qpn), 0);
	path = sender->ops->resolve(sender, &address, qpn);
	assert_non_null(path);
}

static void open_links(void)
{
	strcpy(folder, "/tmp/shadownic-test-XXXXXX");
	assert_non_null(mkdtemp(folder));
	assert_int_equal(shm_link_open(folder, &address, 1, &sender), 0);
	open_receiver();
	deliveries = resumptions = 0;
}

static void close_links(void)
{
	if (sender)
		shm_link_close(sender);
	shm_link_close(receiver);
	remove_folder_tree(folder);
}

static bool put(enum packet_opcode opcode, uint32_t length)
{
	struct packet packet = { .opcode = opcode, .mtu_log2 = 12, .length = length };

	if (sender->ops->reserve(sender, path, &packet, &(struct link_buffer){ 0 }) != LINK_READY)
		return false;
	sender->ops->commit(sender, path, &packet);
	return true;
}

TEST(one_run_sends_a_bounded_amount_even_to_a_peer_that_keeps_up)
{
	open_links();
	while (put(PACKET_READ_RESPONSE, RING_MAX_PAYLOAD)) {
		assert_true(receive_on(receiver));
		assert_true(deliveries * RING_MAX_PAYLOAD <= 2 * RING_BYTES);
	}
	assert_true(put(PACKET_ACK, 0));
	sender->ops->flush(sender, TIME_NEVER);
	receive_on(sender);
	assert_int_equal(resumptions, 1);
	assert_true(put(PACKET_READ_RESPONSE, RING_MAX_PAYLOAD));
	close_links();
}

TEST(acknowledgements_pass_a_full_ring_and_outlive_their_sender)
{
	open_links();
	for (unsigned i = 0; i < 2 * RING_SLOTS; i++)
		assert_true(put(PACKET_ACK, 0));
	sender->ops->flush(sender, TIME_NEVER);
	shm_link_close(sender);
	sender = NULL;
	while (receive_on(receiver))
		;
	assert_int_equal(deliveries, 2 * RING_SLOTS);
	close_links();
}

/* The ring from a slot's new owner is kept aside until the old owner's has been read to its end. */
TEST(a_child_that_takes_over_has_the_ring_of_a_slots_new_owner)
{
	int status;

	open_links();
	assert_true(put(PACKET_ACK, 0));

	const struct link_path *old_path = path;

	shm_link_close(receiver);
	open_receiver();
	assert_ptr_equal(path, old_path);
	assert_true(put(PACKET_ACK, 0));
	shm_link_prepare_offer(sender);

	pid_t child = fork();

	if (child == 0) {
		alarm(10);
		(void)signal(SIGSEGV, SIG_DFL);
		_exit(!receive_on(sender));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	close_links();
}
