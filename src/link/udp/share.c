/*
 * Shares one UDP port among a fabric's members (the open devices of this host's processes). Each
 * has a socket on it, with SO_REUSEPORT, and a classic BPF program picks the socket by QP number.
 *
 * The program names a socket by its index in the kernel's array. No call reports that index, and it
 * changes when another socket closes. So members learn their indices from an index probe: a
 * datagram sent to each index in turn. Until then, a member that receives another's packet forwards
 * it.
 */
#include <endian.h>
#include <errno.h>
#include <linux/filter.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/udp/private.h"

#define INDEX_PROBE_MAGIC 0xff534e52U /* no BTH begins with these bytes */
#define ANY_INDEX UINT32_MAX          /* past the end, where the kernel picks by a hash */

enum {
	MAX_STEERED_BLOCKS = 400, /* a socket may use only so much memory on a program */
	/* Extra indices to probe, for sockets whose index is not known yet. */
	SPARE_INDICES = 4,
	INDEX_PROBE_GAP_MS = 50,
};

struct index_probe {
	uint32_t magic;
	uint32_t index;
	uint32_t serial;
};

_Static_assert(sizeof(struct index_probe) == UDP_INDEX_PROBE_BYTES, "it is too short for a packet");

#define LOAD(size, offset) BPF_STMT(BPF_LD | (size) | BPF_ABS, (uint32_t)(offset))
#define APPLY(operation, value) BPF_STMT(BPF_ALU | (operation) | BPF_K, value)
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)
#define RETURN(index) BPF_STMT(BPF_RET | BPF_K, index)
#define RETURN_LOADED BPF_STMT(BPF_RET | BPF_A, 0)

static _Atomic uint64_t *socket_index_of(const struct udp_link *udp, uint32_t identity)
{
	return &udp->port->socket_indices[fabric_slot_index(identity)];
}

static bool has_socket_index(const struct udp_link *udp, uint32_t identity)
{
	return identity && *socket_index_of(udp, identity) >> 32 == identity &&
	       fabric_slot_of(udp->member, identity)->identity == identity;
}

/* A member that was killed counts until its slot is taken over. */
static uint32_t count_socket_indices(const struct udp_link *udp)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < min_u32(udp->member->table->allocated_slots, FABRIC_SLOTS); i++)
		count += has_socket_index(udp, (uint32_t)(udp->port->socket_indices[i] >> 32));
	return count;
}

/* Writes the instructions that leave the packet's block of QP numbers loaded. Returns their end. */
static struct sock_filter *write_prologue(struct sock_filter *to, uint32_t socket_indices)
{
	const struct sock_filter prologue[] = {
		LOAD(BPF_W, offsetof(struct index_probe, magic)),
		IF_EQUAL(INDEX_PROBE_MAGIC, 0, 2),
		LOAD(BPF_W, offsetof(struct index_probe, index)),
		RETURN_LOADED,

		LOAD(BPF_W, WIRE_DEST_QPN),
		APPLY(BPF_AND, 0xffffff),
		IF_EQUAL(GSI_QPN, 2, 0),
		APPLY(BPF_DIV, FABRIC_QPNS_PER_BLOCK),
		BPF_STMT(BPF_JMP | BPF_JA, 11),

		/*
		 * The jump above skips the 11 instructions for MADs. A connection request goes to
		 * any member, so that its repeats get past one that is stopped.
		 */
		LOAD(BPF_H, WIRE_MAD + MAD_ATTRIBUTE),
		IF_EQUAL(MAD_REQ, 1, 0),
		IF_EQUAL(MAD_SIDR_REQ, 0, 3),
		LOAD(BPF_W, SKF_AD_OFF + SKF_AD_RANDOM),
		APPLY(BPF_MOD, max_u32(socket_indices, 1)),
		RETURN_LOADED,

		/* Any other MAD answers a communication id, whose top bits are the block. */
		IF_EQUAL(MAD_SIDR_REP, 0, 2),
		LOAD(BPF_W, WIRE_MAD + MAD_BODY),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		LOAD(BPF_W, WIRE_MAD + MAD_BODY + 4),
		APPLY(BPF_DIV, COMM_ID_SERIALS),
	};

	return mempcpy(to, prologue, sizeof(prologue));
}

/* If the kernel refuses the program, members forward packets to each other instead. */
static void attach_program(const struct udp_link *udp)
{
	struct sock_filter code[32 + 2 * MAX_STEERED_BLOCKS];
	struct sock_filter *next = write_prologue(code, count_socket_indices(udp));
	unsigned steered = 0;

	for (uint32_t block = 1; block < FABRIC_QPN_BLOCKS && steered < MAX_STEERED_BLOCKS;
	     block++) {
		uint32_t owner = load_relaxed(&udp->member->table->block_owners[block]);

		if (!has_socket_index(udp, owner))
			continue;
		*next++ = (struct sock_filter)IF_EQUAL(block, 0, 1);
		*next++ = (struct sock_filter)RETURN((uint32_t)*socket_index_of(udp, owner));
		steered++;
	}
	*next++ = (struct sock_filter)RETURN(ANY_INDEX);

	struct sock_fprog program = { .len = (unsigned short)(next - code), .filter = code };

	(void)setsockopt(udp->socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
	                 sizeof(program));
}

/* The program serves all the sockets, so ours may have replaced a newer one. */
void udp_steer(struct udp_link *udp)
{
	uint32_t revision = ++udp->port->revision;
	uint32_t attached;

	do {
		attached = revision;
		attach_program(udp);
		revision = udp->port->revision;
	} while (revision != attached);
}

static void take_socket_index(struct udp_link *udp, uint32_t index)
{
	uint64_t socket_index = (uint64_t)udp->member->identity << 32 | index;

	if (atomic_exchange(socket_index_of(udp, udp->member->identity), socket_index) !=
	    socket_index)
		udp_steer(udp);
}

static void send_index_probes(const struct udp_link *udp, int fd)
{
	union socket_address to;
	socklen_t length = socket_address_set(&to, &udp->address, ROCE_PORT);
	struct index_probe probe = { .magic = htobe32(INDEX_PROBE_MAGIC),
		                     .serial = ++udp->port->index_probes };
	uint32_t count = count_socket_indices(udp) + SPARE_INDICES;

	for (uint32_t index = 0; index < count; index++) {
		probe.index = htobe32(index);
		syscall(SYS_sendto, fd, &probe, sizeof(probe), 0, &to, length);
	}
}

/*
 * A probe for an index past the end also reaches some socket, but only after that socket's own
 * probe.
 */
bool udp_answer_index_probe(struct udp_link *udp, const uint8_t datagram[UDP_INDEX_PROBE_BYTES])
{
	struct index_probe probe;

	memcpy(&probe, datagram, sizeof(probe));
	if (be32toh(probe.magic) != INDEX_PROBE_MAGIC)
		return false;
	if (probe.serial > udp->index_probe && probe.serial <= udp->port->index_probes) {
		udp->index_probe = probe.serial;
		take_socket_index(udp, be32toh(probe.index));
	}
	return true;
}

void udp_reprobe_indices(struct udp_link *udp)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < udp->next_index_probe_ns)
		return;
	udp->next_index_probe_ns = now_ns + INDEX_PROBE_GAP_MS * NS_PER_MS;
	send_index_probes(udp, udp->socket);
}

int udp_join_port(struct udp_link *udp)
{
	int error = roce_port_claim(udp->member->folder, &udp->address, &udp->claim);

	if (error)
		return error;
	udp->port = roce_port_map(udp->member->folder, &udp->address);
	if (!udp->port) {
		error = ENOMEM;
		goto close_claim;
	}
	udp->socket = udp_socket_open(&udp->address, ROCE_PORT);
	if (udp->socket < 0) {
		error = errno;
		goto unmap_port;
	}
	udp->can_segment = udp_socket_enable_batches(udp->socket);
	take_socket_index(udp, count_socket_indices(udp));
	if (count_socket_indices(udp) > 1)
		send_index_probes(udp, udp->socket);
	return 0;

unmap_port:
	roce_port_unmap(udp->port);
close_claim:
	close(udp->claim);
	return error;
}

/* Closing our socket makes the kernel move its last socket to our index. */
void udp_leave_port(struct udp_link *udp)
{
	int fd = udp->socket;

	if (fd < 0)
		return;
	*socket_index_of(udp, udp->member->identity) = 0;
	udp->socket = -1;
	close(fd);
	close(udp->claim);
	fd = count_socket_indices(udp) ? udp_socket_open(&udp->address, 0) : -1;
	if (fd < 0)
		return;
	send_index_probes(udp, fd);
	close(fd);
}
