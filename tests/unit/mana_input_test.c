/* What an untrusted guest gives its function. A bad thing fails alone, and is explained. */
#include <linux/pci_regs.h>

#include "support/guest_rdma.h"

#define expect_refusal(text, ...) \
	(assert_int_equal(try_command(__VA_ARGS__), MANA_STATUS_FAILED), expect_explained(text))

static struct guest_qp qp;

static uint32_t read_config(unsigned offset)
{
	uint32_t value;

	mana_read_config(guest.mana, offset, &value, sizeof(value));
	return value;
}

TEST(a_guest_can_change_only_the_writable_bits_of_the_configuration)
{
	guest_start();
	for (unsigned offset = 0; offset < 2 * MANA_CONFIG_BYTES; offset += 4)
		mana_write_config(guest.mana, offset, &(uint32_t){ UINT32_MAX }, 4);
	assert_int_equal(read_config(PCI_VENDOR_ID), 0x00ba1414);
	assert_int_equal(read_config(PCI_BASE_ADDRESS_0), 0xfff00000);
	assert_int_equal(read_config(PCI_BASE_ADDRESS_1), 0);
	assert_int_equal(read_config(MANA_CONFIG_BYTES - 1), 0);
	mana_reset(guest.mana);
	assert_int_equal(read_config(PCI_BASE_ADDRESS_0), 0);
}

TEST(a_masked_interrupt_waits_until_the_guest_unmasks_it)
{
	struct mana_msix_entry entry = { .address = 0xfee01000, .data = 0x31 };

	guest_start();
	mana_write_bar(guest.mana, MANA_BAR_MSIX_TABLE, &entry, sizeof(entry));
	assert_int_equal(guest.interrupts[0], 0);
	mana_write_config(guest.mana, read_config(PCI_CAPABILITY_LIST) + PCI_MSIX_FLAGS,
	                  &(uint16_t){ PCI_MSIX_FLAGS_ENABLE }, 2);
	assert_int_equal(guest.interrupts[0], 1);
	assert_int_equal(guest.last_interrupt_address, entry.address);
	assert_int_equal(guest.last_interrupt_data, entry.data);
	run_command(TEST_EQ, uint32_t, guest.eq.id);
	run_command(TEST_EQ, uint32_t, guest.eq.id);
	assert_int_equal(guest.interrupts[0], 2);
	expect_events(&guest.eq, "64:0 64:0");
}

TEST(a_channel_outside_the_guests_ram_is_refused)
{
	guest_start();
	assert_false(guest_set_up_channel_at((uint64_t[]){ guest_take_pages(1), guest_take_pages(1),
	                                                   guest_take_pages(1),
	                                                   GUEST_RAM_START + GUEST_RAM_BYTES }));
	expect_explained("not all in the guest's RAM");
	assert_true(guest_set_up_channel());
}

TEST(a_bad_map_of_ram_leaves_the_old_one)
{
	guest_start();

	struct mana_ram_range too_long = { 0, 2 * GUEST_RAM_BYTES, 0, guest.ram_fd };
	struct mana_ram_range too_high = { MANA_MAX_RAM_ADDRESS, MANA_PAGE_BYTES, 0, guest.ram_fd };

	assert_int_equal(mana_set_ram(guest.mana, &too_long, 1), EINVAL);
	assert_int_equal(mana_set_ram(guest.mana, &too_high, 1), ERANGE);
	run_command(LIST_DEVICES, uint32_t, 0);
}

TEST(a_peers_write_to_ram_that_has_gone_does_no_harm)
{
	guest_start_with(&qp, IBV_QPT_RC);
	assert_int_equal(mana_set_ram(guest.mana, NULL, 0), 0);
	remote->memory[0] = 1;
	post(qp.peer, .id = 1);
	rig_settle();
	expect_completions(qp.peer->send_cq, "1");
	assert_int_equal(guest.host.memory[0], 0);
}

TEST(an_unknown_command_of_a_guest_is_unsupported)
{
	guest_start();
	assert_int_equal(try_command(96, uint32_t, 0), MANA_STATUS_UNSUPPORTED);
	expect_explained("command 0x60");
	assert_int_equal(try_command(VERIFY_VERSION, struct mana_version_request, 2, 3),
	                 MANA_STATUS_UNSUPPORTED);
}

TEST(a_guests_bad_list_of_pages_is_refused)
{
	guest_start();

	uint64_t page = guest_take_pages(1);

	assert_false(guest_list_pages(&(uint64_t){ page + 8 }, 1, 0, 8));
	expect_explained("is not the address of a page");
	assert_false(guest_list_pages(&page, 1, 1, MANA_PAGE_BYTES));
	expect_explained("do not lie in 1 pages");
	assert_false(guest_list_pages(&page, 1, 8, UINT64_MAX));
	expect_refusal("more than the request", CREATE_DMA_REGION,
	               struct mana_create_region_request, .length = 8, .page_total = 1,
	               .page_count = 1);
	expect_refusal("more than 8388608 pages", CREATE_DMA_REGION,
	               struct mana_create_region_request, .length = 8, .page_total = UINT32_MAX);
}

TEST(a_guests_ring_must_be_whole_and_in_its_ram)
{
	guest_start();

	uint64_t pages[] = { guest_take_pages(1), guest_take_pages(1), 0 };
	struct {
		uint64_t region;
		const char *reason;
	} cases[] = {
		{ guest_list_pages(pages, 2, 0, 5000), "no power of two" },
		{ guest_list_pages(pages, 2, 4, MANA_PAGE_BYTES), "unaligned" },
		{ guest_list_pages(pages + 1, 2, 0, 8192), "not all in the guest's RAM" },
		{ guest_list_pages(pages + 2, 1, 0, 4096), "not all in the guest's RAM" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		expect_refusal(cases[i].reason, CREATE_EQ, struct mana_create_eq_request,
		               .type = MANA_QUEUE_EQ, .region = cases[i].region);
		run_command(DESTROY_DMA_REGION, uint64_t, cases[i].region);
	}
	assert_int_equal(try_command(CREATE_DMA_REGION, struct mana_create_region_request,
	                             .length = MANA_PAGE_BYTES, .page_total = 1),
	                 MANA_STATUS_MORE_PAGES);
	expect_refusal("only 0 of its 1 pages", CREATE_EQ, struct mana_create_eq_request,
	               .type = MANA_QUEUE_EQ, .region = guest.reply.handle);
}

TEST(a_guests_handle_must_name_a_live_object_of_the_right_type)
{
	guest_start_with(&qp, IBV_QPT_RC);
	expect_refusal("names no MR", DESTROY_MR, uint64_t, adapter.pd);
	expect_refusal("does not name the adapter", DESTROY_QP, struct mana_object_request, 0,
	               qp.handle);
	expect_refusal("still in use", DESTROY_PD, uint64_t, adapter.pd);
	expect_refusal("still in use", DESTROY_CQ, struct mana_object_request, adapter.handle,
	               qp.cq_handle);
	expect_refusal("still in use", DESTROY_EQ, struct mana_destroy_eq_request, MANA_QUEUE_EQ,
	               guest.eq.id);
	run_command(DESTROY_QP, struct mana_object_request, adapter.handle, qp.handle);
	expect_refusal("names no QP", DESTROY_QP, struct mana_object_request, adapter.handle,
	               qp.handle);
	run_command(DESTROY_CQ, struct mana_object_request, adapter.handle, qp.cq_handle);
}

TEST(a_guest_is_refused_fast_registration)
{
	guest_start();
	guest_probe();
	assert_int_equal(
		try_command(CREATE_MR, struct mana_create_mr_request, .pd = adapter.pd, .type = 3),
		MANA_STATUS_UNSUPPORTED);
	assert_int_equal(try_command(CREATE_RC_QP, struct mana_create_rc_request,
	                             .owners.adapter = adapter.handle),
	                 MANA_STATUS_UNSUPPORTED);
}

TEST(a_guests_program_is_refused_a_raw_packet_qp)
{
	guest_start();
	run_command(QUERY_ETH_PORT, uint32_t, 0);
	assert_int_equal(try_command(CONFIGURE_ETH_TX, struct mana_eth_tx_request,
	                             .port = guest.reply.port.handle, .doorbell_page = 1),
	                 MANA_STATUS_UNSUPPORTED);
	expect_explained("no raw packet QPs");
}

TEST(a_guest_that_meets_a_limit_is_told_which)
{
	guest_start();
	for (unsigned i = 0; i < MANA_MAX_DOORBELL_PAGES; i++)
		run_command(CREATE_DOORBELL, struct mana_resource_request,
		            MANA_RESOURCE_DOORBELL_PAGE, 1, 0);
	expect_refusal("all of its 239 doorbell pages", CREATE_DOORBELL,
	               struct mana_resource_request, MANA_RESOURCE_DOORBELL_PAGE, 1, 0);
}

TEST(a_guests_qp_cannot_have_more_sges_than_the_adapter_reports)
{
	guest_start();
	guest_probe();
	expect_refusal("cannot have 16 SGEs", CREATE_RC_QP, struct mana_create_rc_request,
	               .owners.adapter = adapter.handle, .flags = MANA_RC_LACKS_MEMORY_OPS,
	               .capacity.send_sges = HW_MAX_SGE + 1);
	expect_refusal("cannot have 16 SGEs", CREATE_UC_QP, struct mana_create_uc_request,
	               .owners.adapter = adapter.handle, .capacity.receive_sges = HW_MAX_SGE + 1);
}

TEST(a_guest_cannot_have_one_page_mapped_without_end)
{
	enum {
		SHIFT_OVER_4K = 9,
		PAGES = (MANA_MAX_MAPPED_BYTES / MANA_PAGE_BYTES) >> SHIFT_OVER_4K,
	};
	static uint64_t pages[PAGES];

	guest_start();
	guest_probe();
	for (unsigned i = 0; i < PAGES; i++)
		pages[i] = GUEST_RAM_START;
	run_command(CREATE_MR, struct mana_create_mr_request, .pd = adapter.pd,
	            .type = MANA_MR_VIRTUAL, .region = guest_list_pages(pages, 2, 0, 8192));

	struct mana_create_region_request all = { .length = MANA_MAX_MAPPED_BYTES,
		                                  .page_shift_over_4k = SHIFT_OVER_4K,
		                                  .page_total = PAGES };

	expect_refusal("more than 128 GiB", CREATE_MR, struct mana_create_mr_request,
	               .pd = adapter.pd, .type = MANA_MR_VIRTUAL,
	               .region = guest_list_region(pages, all));
}

TEST(a_guests_program_cannot_ring_a_queue_of_another_page)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest.host.memory[0] = 1;
	guest_write_send(&qp, (struct operation){ 0 });
	guest_ring_doorbell(1, MANA_DOORBELL_SQ, qp.sends.id, qp.sends.position);
	rig_settle();
	expect_explained("page 1 has no such queue");
	assert_int_equal(remote->memory[0], 0);
}

static void expect_bad_send(const char *cqes, const char *reason)
{
	struct guest_qp other;

	guest_ring_sends(&qp);
	expect_cqes(&qp, cqes);
	expect_explained(reason);
	guest_qp_create(&other, IBV_QPT_RC);
	guest_qp_start(&other);
	guest_post(&other, .length = 8);
	expect_cqes(&other, "S:0");
	qp = other;
}

static struct mana_send_oob *write_oob(void)
{
	return (struct mana_send_oob *)(guest_write_send(&qp, (struct operation){ 0 }) + 1);
}

TEST(a_guests_bad_wqe_fails_its_qp_and_no_other)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_write_send(&qp, (struct operation){ 0 })->oob_size_code = 1;
	expect_bad_send("S:error-201", "has an unknown OOB size");
	guest_write_send(&qp, (struct operation){ 0 })->sge_count = 255;
	expect_bad_send("S:error-201", "has no SGE, or too many");
	guest_write_send(&qp, (struct operation){ 0 })->sge_count = 3;
	expect_bad_send("S:error-201", "goes on past the doorbell's position");
	write_oob()->type = HW_WQE_FETCH_ADD;
	expect_bad_send("S:error-215", "has an operation that the QP lacks");
	write_oob()->type = HW_WQE_WRITE_IMM;
	expect_bad_send("S:error-210", "has no room for its immediate");
	write_oob()->type = HW_WQE_READ;
	expect_bad_send("S:error-211", "is a READ with no response buffer");
	write_oob()->rdma.length++;
	expect_bad_send("S:error-216", "not as long as it says");
	guest_write_send(&qp, (struct operation){ .length = MANA_MAX_MESSAGE + 1 });
	expect_bad_send("S:error-216", "is too long");
	qp.sends.position += 2 * MANA_PAGE_BYTES;
	qp.psn++;
	expect_bad_send("S:error-201", "was rung at");
}

TEST(a_guests_bad_wqe_fails_only_after_those_before_it)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest.host.memory[0] = guest.host.memory[8] = 1;
	guest_write_send(&qp, (struct operation){ 0 });
	write_oob()->type = HW_WQE_BIND;
	guest_post(&qp, .offset = 8);
	expect_cqes(&qp, "S:error-215");
	assert_int_equal(remote->memory[0], 1);
	assert_int_equal(remote->memory[8], 0);
}

TEST(a_guests_bad_receive_fails_its_qp)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_ring_doorbell(0, MANA_DOORBELL_RQ, qp.receives.id, HW_UNIT);
	expect_cqes(&qp, "R:error-109");
	expect_explained("has an unknown OOB size");
}

TEST(a_guest_cannot_change_a_wqe_after_its_doorbell)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest_inject("qp-stall");
	guest_post(&qp, .length = 8);
	memset(guest_at(qp.sends.address), 0xff, MANA_PAGE_BYTES);
	guest_heal();
	rig_settle();
	expect_cqes(&qp, "S:0");
}

TEST(a_guests_physical_key_reaches_only_its_ram)
{
	guest_start_with(&qp, IBV_QPT_RC);
	guest.host.mr.key = adapter.physical_key;
	guest.host.memory = (uint8_t *)(GUEST_RAM_START + GUEST_RAM_BYTES - 8);
	guest_post(&qp, .length = 8);
	guest_post(&qp, .length = 9);
	expect_cqes(&qp, "S:0 S:error-207");
}
