/* Runs a MANA function on the rig, and talks to it as a guest does. See guest.h. */
#include "guest.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diag/explain.h"
#include "fault/guest.h"
#include "nic/nic.h"

enum {
	MAX_RULES = 16,
	PAGES_PER_COMMAND = 400,
	CQ_DEPTH = MANA_PAGE_BYTES / 64,
	EQ_DEPTH = MANA_PAGE_BYTES / 16,
};

struct guest guest;

/* What QEMU and the command's process are to a true function. */
static struct machine {
	struct mana_bus bus;
	struct mana_backend backend;
	struct device_spec spec;
	struct faults faults;
	struct fault_rule rules[MAX_RULES];
	unsigned rule_count;
	struct hw_device *hw;
	unsigned node;
	uint64_t serve_by_ns;
	uint8_t *ram;
	uint32_t used_bytes;
	uint64_t request_page, reply_page;
	uint16_t message_id;
} machine;

static void interrupt(struct mana_bus *bus, unsigned vector, uint64_t address, uint32_t data)
{
	guest.interrupts[vector]++;
	guest.last_interrupt_address = address;
	guest.last_interrupt_data = data;
}

static int open_device(struct mana_backend *backend, struct hw_device **hw)
{
	machine.node = net.node_count;

	struct link *link = sim_net_add(&net, &(struct gid){ 0 });

	*hw = machine.hw = link ? nic_create(&machine.spec, link, &machine.faults) : NULL;
	return *hw ? 0 : ENOMEM;
}

static void close_device(struct mana_backend *backend, struct hw_device *hw)
{
	nic_destroy(hw);
	sim_net_kill(&net, machine.node);
	machine.hw = NULL;
}

static void serve_by(struct mana_backend *backend, uint64_t due_ns)
{
	machine.serve_by_ns = min_u64(machine.serve_by_ns, due_ns);
}

static uint64_t due_ns(void)
{
	return min_u64(machine.serve_by_ns,
	               machine.hw ? sim_net_due_ns(&net, machine.node) : TIME_NEVER);
}

static void run(void)
{
	machine.serve_by_ns = TIME_NEVER;
	mana_sync(guest.mana);
}

static void keep_message(enum explanation_kind kind, const char *message)
{
	size_t used = strlen(guest.explained);

	snprintf(guest.explained + used, sizeof(guest.explained) - used, "%s\n", message);
}

void expect_explained(const char *text)
{
	if (!strstr(guest.explained, text))
		assert_string_equal(guest.explained, text);
	guest.explained[0] = '\0';
}

static void add_ram(void)
{
	guest.ram_fd = memfd_create("guest", MFD_CLOEXEC);
	assert_int_equal(ftruncate(guest.ram_fd, GUEST_RAM_BYTES), 0);
	machine.ram =
		mmap(NULL, GUEST_RAM_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, guest.ram_fd, 0);
	assert_true(machine.ram != MAP_FAILED);

	struct mana_ram_range range = { GUEST_RAM_START, GUEST_RAM_BYTES, 0, guest.ram_fd };

	assert_int_equal(mana_set_ram(guest.mana, &range, 1), 0);
}

void guest_start(void)
{
	static const struct rig_visitor visitor = { due_ns, run };

	guest = (struct guest){ .host.spec = local->spec };
	guest.host.spec.gids[0].raw[15] = 100;
	machine = (struct machine){
		.bus = { .interrupt = interrupt },
		.backend = { .spec = &machine.spec,
		             .address = guest.host.spec.gids[0],
		             .faults = &machine.faults,
		             .open_device = open_device,
		             .close_device = close_device,
		             .serve_by = serve_by },
		.spec = mana_device_spec(&guest.host.spec),
		.serve_by_ns = TIME_NEVER,
	};
	rig_init_faults(&machine.faults);
	explain_set_listener(keep_message);
	assert_int_equal(mana_create(&machine.bus, &machine.backend, &guest.mana), 0);
	rig_visitor = &visitor;
	add_ram();
	machine.request_page = guest_take_pages(1);
	machine.reply_page = guest_take_pages(1);
	assert_true(guest_set_up_channel());
}

void guest_stop(void)
{
	if (!guest.mana)
		return;
	rig_visitor = NULL;
	mana_destroy(guest.mana);
	guest.mana = NULL;
	explain_set_listener(NULL);
	faults_destroy(&machine.faults);
	while (machine.rule_count)
		fault_rule_free(&machine.rules[--machine.rule_count]);
	munmap(machine.ram, GUEST_RAM_BYTES);
	close(guest.ram_fd);
}

uint64_t guest_take_pages(unsigned count)
{
	uint32_t start = machine.used_bytes;

	if (count > (GUEST_RAM_BYTES - start) / MANA_PAGE_BYTES)
		return 0;
	machine.used_bytes += count * MANA_PAGE_BYTES;
	return GUEST_RAM_START + start;
}

void *guest_at(uint64_t address)
{
	assert_in_range(address, GUEST_RAM_START, GUEST_RAM_START + GUEST_RAM_BYTES - 1);
	return machine.ram + (address - GUEST_RAM_START);
}

struct guest_ring guest_take_ring(void)
{
	return (struct guest_ring){ .address = guest_take_pages(1) };
}

/* Returns false if the entry is not there yet. */
static bool read_entry(struct guest_ring *ring, uint32_t depth, void *body, uint32_t *word)
{
	size_t bytes = MANA_PAGE_BYTES / depth;
	const uint8_t *entry = guest_at(ring->address + ring->position % depth * bytes);

	memcpy(body, entry, bytes - sizeof(*word));
	memcpy(word, entry + bytes - sizeof(*word), sizeof(*word));
	if (hw_entry_state(*word, depth + ring->position, depth) != HW_ENTRY_NEW)
		return false;
	*word &= ~HW_OWNER_MASK;
	ring->position++;
	return true;
}

static void arm(const struct guest_ring *ring, enum mana_doorbell offset, uint32_t depth)
{
	guest_ring_doorbell(0, offset, ring->id,
	                    (depth + ring->position) % (depth * HW_OWNER_LAPS) | 1U << 31);
}

bool guest_read_cqe(struct guest_ring *cq, union mana_cqe *cqe, uint32_t *queue)
{
	return read_entry(cq, CQ_DEPTH, cqe, queue);
}

void guest_arm_cq(const struct guest_ring *cq)
{
	arm(cq, MANA_DOORBELL_CQ, CQ_DEPTH);
}

const char *guest_read_events(struct guest_ring *eq)
{
	static char text[16 * EQ_DEPTH];
	uint32_t details[3];
	size_t used = 0;

	text[0] = '\0';
	for (uint32_t type; read_entry(eq, EQ_DEPTH, details, &type);)
		used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%u:%x",
		                         used ? " " : "", type, details[0]);
	arm(eq, MANA_DOORBELL_EQ, EQ_DEPTH);
	return text;
}

static void learn_channel(void)
{
	uint32_t *ids[] = { NULL, &guest.cq.id, &guest.replies.id, &guest.requests.id };
	uint32_t details[3];

	for (uint32_t type; read_entry(&guest.eq, EQ_DEPTH, details, &type);) {
		if (type == MANA_EQE_CHANNEL_EQ)
			guest.eq.id = details[0] & UINT16_MAX;
		else if (type == MANA_EQE_CHANNEL_ITEM && details[0] >> 24 < ARRAY_SIZE(ids))
			*ids[details[0] >> 24] = details[0] & HW_ID_MASK;
	}
}

/* The first command takes the event that the CQ is armed for, so that tests see only their own. */
bool guest_set_up_channel_at(const uint64_t eq_cq_rq_sq[4])
{
	struct guest_ring *rings[] = { &guest.eq, &guest.cq, &guest.replies, &guest.requests };
	uint8_t mailbox[MANA_MAILBOX_BYTES] = { [28] = 1 };

	for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
		*rings[i] = (struct guest_ring){ .address = eq_cq_rq_sq[i] };
		memcpy(mailbox + 6 * i, &(uint64_t){ eq_cq_rq_sq[i] / MANA_PAGE_BYTES }, 6);
	}
	for (size_t at = 0; at < sizeof(mailbox); at += 4)
		mana_write_bar(guest.mana, MANA_BAR_MAILBOX + at, mailbox + at, 4);
	mana_read_bar(guest.mana, MANA_BAR_MAILBOX + 28, mailbox, 4);
	assert_int_equal(mailbox[0], 0x81);
	if (mailbox[1])
		return false;
	learn_channel();
	if (try_command(VERIFY_VERSION, struct mana_version_request, 1, 1))
		return false;
	guest_read_events(&guest.eq);
	return true;
}

bool guest_set_up_channel(void)
{
	uint64_t pages[4];

	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		pages[i] = guest_take_pages(1);
	return guest_set_up_channel_at(pages);
}

static void append(struct guest_ring *ring, const void *bytes, uint32_t length)
{
	uint32_t offset = ring->position % MANA_PAGE_BYTES;
	uint32_t first = min_u32(length, MANA_PAGE_BYTES - offset);

	memcpy(guest_at(ring->address + offset), bytes, first);
	memcpy(guest_at(ring->address), (const uint8_t *)bytes + first, length - first);
	ring->position += length;
}

void guest_write_wqe(struct guest_ring *ring, const void *oob, uint32_t oob_bytes,
                     const struct hw_sge *sges, uint32_t sge_count)
{
	struct mana_wqe_header header = { .sge_count = sge_count & UINT8_MAX,
		                          .oob_size_code = oob_bytes == 8    ? 2
		                                           : oob_bytes == 24 ? 6
		                                                             : 7 };

	append(ring, &header, sizeof(header));
	append(ring, oob, oob_bytes);
	append(ring, sges, sge_count * (uint32_t)sizeof(*sges));
	ring->position = align_up(ring->position, HW_UNIT);
}

void guest_ring_doorbell(uint32_t page, enum mana_doorbell offset, uint32_t id, uint32_t value)
{
	mana_write_bar(guest.mana, MANA_BAR_DOORBELLS + page * MANA_PAGE_BYTES + offset,
	               &(uint64_t){ id | (uint64_t)value << 32 }, sizeof(uint64_t));
}

static void post_message(struct guest_ring *ring, enum mana_doorbell offset, uint64_t address,
                         size_t length)
{
	struct hw_sge sge = { .address = address,
		              .key = MANA_PHYSICAL_KEY,
		              .length = (uint32_t)length };

	guest_write_wqe(ring, &(uint64_t){ 0 }, sizeof(uint64_t), &sge, 1);
	guest_ring_doorbell(0, offset, ring->id, ring->position);
}

uint32_t guest_take_reply(void)
{
	union mana_cqe cqe;

	for (uint32_t queue; guest_read_cqe(&guest.cq, &cqe, &queue);) {
		if (queue & HW_CQE_IS_SQ)
			continue;
		memcpy(&guest.reply, guest_at(machine.reply_page), sizeof(guest.reply));
		if (guest.reply.header.message.id == machine.message_id)
			return guest.reply.header.status;
	}
	return GUEST_NO_ANSWER;
}

uint32_t guest_send_command(uint32_t code, uint16_t version, const void *body, size_t bytes)
{
	struct mana_request_header *header = guest_at(machine.request_page);

	*header = (struct mana_request_header){
		.message = { .code = code, .version = version, .id = ++machine.message_id },
		.expected_reply = { .code = code, .bytes = sizeof(guest.reply) },
		.device = MANA_DEVICE_RDMA,
	};
	memcpy(header + 1, body, bytes);
	post_message(&guest.replies, MANA_DOORBELL_RQ, machine.reply_page, MANA_PAGE_BYTES);
	post_message(&guest.requests, MANA_DOORBELL_SQ, machine.request_page,
	             sizeof(*header) + bytes);
	return guest_take_reply();
}

static uint32_t send_with_pages(uint32_t code, const void *fixed, size_t fixed_bytes,
                                const uint64_t *addresses, uint32_t count)
{
	uint8_t body[MANA_MESSAGE_BYTES];

	memcpy(body, fixed, fixed_bytes);
	memcpy(body + fixed_bytes, addresses, count * sizeof(*addresses));
	return guest_send_command(code, 1, body, fixed_bytes + count * sizeof(*addresses));
}

uint64_t guest_list_region(const uint64_t *addresses, struct mana_create_region_request create)
{
	uint32_t count = create.page_total;
	uint32_t listed = create.page_count = min_u32(count, PAGES_PER_COMMAND);
	uint32_t status =
		send_with_pages(CREATE_DMA_REGION, &create, sizeof(create), addresses, listed);
	struct mana_add_pages_request add = { .region = guest.reply.handle };

	for (; status == MANA_STATUS_MORE_PAGES && listed < count; listed += add.page_count) {
		add.page_count = min_u32(count - listed, PAGES_PER_COMMAND);
		status = send_with_pages(ADD_PAGES, &add, sizeof(add), addresses + listed,
		                         add.page_count);
	}
	return status ? 0 : add.region;
}

uint64_t guest_list_pages(const uint64_t *addresses, uint32_t count, uint32_t offset,
                          uint64_t length)
{
	return guest_list_region(addresses,
	                         (struct mana_create_region_request){
					 .length = length, .offset = offset, .page_total = count });
}

uint64_t guest_region_of(const struct guest_ring *ring)
{
	return guest_list_pages(&ring->address, 1, 0, MANA_PAGE_BYTES);
}

void guest_inject(const char *text)
{
	struct fault_rule *rule = &machine.rules[machine.rule_count++];
	struct parse_error why;

	assert_in_range(machine.rule_count, 1, MAX_RULES);
	assert_int_equal(fault_rule_parse_one(rule, text, &why), 0);
	assert_int_equal(fault_rule_check_for_guest(rule, &why), 0);
	assert_int_equal(faults_add(&machine.faults, rule, true), 0);
	mana_sync(guest.mana);
}

void guest_heal(void)
{
	for (unsigned i = 0; i < machine.rule_count; i++)
		faults_remove(&machine.faults, &machine.rules[i]);
	mana_sync(guest.mana);
}

const char *guest_owed(void)
{
	static char text[1024];
	FILE *stream = fmemopen(memset(text, 0, sizeof(text)), sizeof(text) - 1, "w");

	mana_print_owed(guest.mana, stream);
	fclose(stream);
	return text;
}
