/*
 * A MANA function on the rig's network, and as much of a guest's driver as it takes to send it
 * commands. guest_rdma.h has the rest of that driver.
 */
#pragma once

#include "mana/backend.h"
#include "mana/entries.h"
#include "mana/limits.h"
#include "mana/messages.h"
#include "mana/object.h"
#include "mana/pci.h"
#include "mana/wq.h"
#include "rig.h"

enum {
	GUEST_RAM_START = 1 << 24,
	GUEST_RAM_BYTES = 1 << 23,
	GUEST_NO_ANSWER = 0xdead, /* in place of a command's status */
};

enum guest_code {
	VERIFY_VERSION = 1,
	LIST_DEVICES = 3,
	TEST_EQ = 10,
	CREATE_EQ = 12,
	DESTROY_EQ = 13,
	CREATE_DOORBELL = 22,
	CREATE_DMA_REGION = 25,
	ADD_PAGES = 26,
	DESTROY_DMA_REGION = 27,
	CREATE_PD = 29,
	DESTROY_PD = 30,
	CREATE_MR = 31,
	DESTROY_MR = 32,
	CONFIGURE_ETH_TX = 0x20003,
	CREATE_ETH_QUEUE = 0x20004,
	QUERY_ETH_PORT = 0x20008,
	CREATE_ADAPTER = 0x30002,
	DESTROY_ADAPTER = 0x30003,
	CONFIGURE_IP = 0x30004,
	CREATE_UD_QP = 0x30006,
	CREATE_CQ = 0x30008,
	DESTROY_CQ = 0x30009,
	CREATE_RC_QP = 0x3000a,
	DESTROY_QP = 0x3000b,
	SET_QP_STATE = 0x3000d,
	CREATE_UC_QP = 0x30020,
};

/* One page of the guest's RAM. */
struct guest_ring {
	uint64_t address;
	uint32_t id;
	uint32_t position; /* bytes that were posted, or entries that were read */
};

struct guest {
	struct mana *mana;
	struct host host; /* as the rig's hosts see it: an address, memory and a key */
	int ram_fd;
	struct guest_ring eq, cq, replies, requests; /* of the channel */
	unsigned interrupts[MANA_VECTORS];
	uint64_t last_interrupt_address;
	uint32_t last_interrupt_data;
	struct {
		struct mana_reply_header header;
		union {
			uint64_t handle;
			uint32_t id;
			struct mana_handle_reply object;
			struct mana_create_mr_reply mr;
			struct mana_create_qp_reply qp;
			struct mana_eth_port_reply port;
			struct mana_create_eth_queue_reply eth_queue;
			uint8_t bytes[256];
		};
	} reply; /* the last */
	char explained[4096];
};

extern struct guest guest;

/* Plugs the function in, and sets up its channel. It goes with the test. */
void guest_start(void);
void guest_stop(void);

/* Zeroed pages that are the caller's for the rest of the test. Returns their address, or 0. */
uint64_t guest_take_pages(unsigned count);
void *guest_at(uint64_t address);
struct guest_ring guest_take_ring(void);

/* Sets up a new channel on those rings, or on new ones. Returns whether it works. */
bool guest_set_up_channel(void);
bool guest_set_up_channel_at(const uint64_t eq_cq_rq_sq[4]);

/* These return the reply's status, or GUEST_NO_ANSWER. */
uint32_t guest_send_command(uint32_t code, uint16_t version, const void *body, size_t bytes);
uint32_t guest_take_reply(void);

#define try_command(code, type, ...) \
	guest_send_command(code, 3, &(type){ __VA_ARGS__ }, sizeof(type))
#define run_command(...) assert_int_equal(try_command(__VA_ARGS__), 0)

/* Lists the pages, in as many commands as it takes. Returns the region, or 0. */
uint64_t guest_list_region(const uint64_t *addresses, struct mana_create_region_request create);
/* The same, for pages of 4 KiB. */
uint64_t guest_list_pages(const uint64_t *addresses, uint32_t count, uint32_t offset,
                          uint64_t length);
uint64_t guest_region_of(const struct guest_ring *ring);

void guest_write_wqe(struct guest_ring *ring, const void *oob, uint32_t oob_bytes,
                     const struct hw_sge *sges, uint32_t sge_count);
void guest_ring_doorbell(uint32_t page, enum mana_doorbell offset, uint32_t id, uint32_t value);

/* The next entry of a CQ, with the word that names its queue. Returns false if there is none. */
bool guest_read_cqe(struct guest_ring *cq, union mana_cqe *cqe, uint32_t *queue);
void guest_arm_cq(const struct guest_ring *cq);

/* An EQ's new entries, as "TYPE:DETAIL" in decimal and hexadecimal. It then arms the EQ. */
const char *guest_read_events(struct guest_ring *eq);
#define expect_events(eq, text) assert_string_equal(guest_read_events(eq), text)

/* As `shadownic inject` and `heal` would. */
void guest_inject(const char *rule);
void guest_heal(void);

/* The lines of mana_print_owed(). */
const char *guest_owed(void);

/* The text must be in a message since the last call. */
void expect_explained(const char *text);
