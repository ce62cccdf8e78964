/* Each message, byte for byte as the InfiniBand specification and Linux lay it out. */
#include "cm/message.h"
#include "support/test.h"

#define AT(offset) [MAD_BODY + (offset)]
#define HEADER(kind) 1, 7, 2, 3, [8] = 1, 2, 3, 4, 5, 6, 7, 8, 0, (kind)
#define LOCAL_ID 0xa1, 0xa2, 0xa3, 0xa4
#define REMOTE_ID 0xb1, 0xb2, 0xb3, 0xb4
#define GUID 0xc1, 0xc2, 0xc3, 0xc4, 0xc5, 0xc6, 0xc7, 0xc8
#define QPN 0xd1, 0xd2, 0xd3
#define PSN 0xe1, 0xe2, 0xe3
#define QKEY 0xf1, 0xf2, 0xf3, 0xf4
#define WORDS 'h', 'i'
#define MAPPED(last)                                        \
	{                                                   \
		{                                           \
			[10] = 0xff, 0xff, 10, 0, 0, (last) \
		}                                           \
	}

static struct cm_message sample(enum mad_kind kind)
{
	return (struct cm_message){
		.kind = (uint16_t)kind,
		.transaction = 0x0102030405060708,
		.local_id = 0xa1a2a3a4,
		.remote_id = 0xb1b2b3b4,
		.guid = 0xc1c2c3c4c5c6c7c8,
		.qp_param = { .qpn = 0xd1d2d3,
		              .psn = 0xe1e2e3,
		              .qkey = 0xf1f2f3f4,
		              .responder_resources = 3,
		              .initiator_depth = 4,
		              .flow_control = 1,
		              .retry_count = 5,
		              .rnr_retry_count = 6,
		              .srq = 1 },
		.path = { .local = { MAPPED(1), MAPPED(3), 0x9988 },
		          .remote = { MAPPED(2), MAPPED(4), 0x1c06 },
		          .port_space = 0x106,
		          .flow_label = 0xfbd34,
		          .traffic_class = 0x60,
		          .hop_limit = 64,
		          .mtu = 3,
		          .ack_timeout = 17,
		          .transport = CM_TRANSPORT_UC },
		.reason = 28,
		.subject = CM_ABOUT_REP,
		.timeout = 20,
		.retries = 15,
		.private_data = { WORDS },
	};
}

/* What is decoded must encode to the same bytes again. */
static void expect_bytes(struct cm_message message, const uint8_t wanted[MAD_BYTES])
{
	uint8_t mad[MAD_BYTES];

	cm_message_encode(&message, mad);
	assert_memory_equal(mad, wanted, MAD_BYTES);
	assert_true(cm_message_decode(&message, wanted, MAD_BYTES));
	cm_message_encode(&message, mad);
	assert_memory_equal(mad, wanted, MAD_BYTES);
}

/* clang-format off */
TEST(a_req_is_exact)
{
	static const uint8_t wanted[MAD_BYTES] = {
		HEADER(0x10), AT(0) = LOCAL_ID, AT(12) = 0x01, 0x06, 0x1c, 0x06, GUID,
		AT(28) = QKEY, QPN, 3, AT(39) = 4, AT(43) = 20 << 3 | 1 << 1 | 1, PSN, 20 << 3 | 5,
		AT(48) = 0xff, 0xff, 3 << 4 | 6, 15 << 4 | 1 << 3, 0xff, 0xff, 0xff, 0xff,
		AT(66) = 0xff, 0xff, 10, 0, 0, 1, AT(82) = 0xff, 0xff, 10, 0, 0, 2,
		AT(88) = 0xfb, 0xd3, 0x40, 16, 0x60, 64, 0, 17 << 3,
		AT(141) = 0x40, 0x99, 0x88, AT(156) = 10, 0, 0, 3, AT(172) = 10, 0, 0, 4, WORDS,
	};

	expect_bytes(sample(MAD_REQ), wanted);
}

TEST(a_rep_is_exact)
{
	static const uint8_t wanted[MAD_BYTES] = {
		HEADER(0x13), AT(0) = LOCAL_ID, REMOTE_ID, QKEY, QPN,
		AT(20) = PSN, 0, 3, 4, 15 << 3 | 1, 6 << 5 | 1 << 4, GUID, WORDS,
	};

	expect_bytes(sample(MAD_REP), wanted);
}

TEST(a_rej_is_exact_and_only_a_timeout_names_its_sender)
{
	static const uint8_t by_consumer[MAD_BYTES] = {
		HEADER(0x12), AT(0) = LOCAL_ID, REMOTE_ID, 1 << 6, 0, 0, 28, AT(84) = WORDS,
	};
	static const uint8_t by_timeout[MAD_BYTES] = {
		HEADER(0x12), AT(0) = LOCAL_ID, REMOTE_ID, 1 << 6, 8 << 1, 0, 4, GUID, AT(84) = WORDS,
	};
	struct cm_message message = sample(MAD_REJ);

	expect_bytes(message, by_consumer);
	message.reason = CM_REASON_TIMEOUT;
	expect_bytes(message, by_timeout);
}

TEST(the_short_messages_are_exact)
{
	static const uint8_t mra[MAD_BYTES] = { HEADER(0x11), AT(0) = LOCAL_ID, REMOTE_ID, 1 << 6, 20 << 3 };
	static const uint8_t rtu[MAD_BYTES] = { HEADER(0x14), AT(0) = LOCAL_ID, REMOTE_ID };
	static const uint8_t dreq[MAD_BYTES] = { HEADER(0x15), AT(0) = LOCAL_ID, REMOTE_ID, QPN };
	static const uint8_t drep[MAD_BYTES] = { HEADER(0x16), AT(0) = LOCAL_ID, REMOTE_ID };

	expect_bytes(sample(MAD_MRA), mra);
	expect_bytes(sample(MAD_RTU), rtu);
	expect_bytes(sample(MAD_DREQ), dreq);
	expect_bytes(sample(MAD_DREP), drep);
}

TEST(a_lookup_over_ipv6_and_its_answer_are_exact)
{
	static const uint8_t question[MAD_BYTES] = {
		HEADER(0x17), AT(0) = LOCAL_ID, 0xff, 0xff, AT(12) = 0x01, 0x06, 0x1c, 0x06,
		AT(17) = 0x60, 0x99, 0x88, 0xfd, AT(35) = 1, 0xfd, AT(51) = 2, WORDS,
	};
	static const uint8_t answer[MAD_BYTES] = {
		HEADER(0x18), AT(0) = REMOTE_ID, 28, AT(8) = QPN,
		AT(16) = 0x01, 0x06, 0x99, 0x88, QKEY, AT(96) = WORDS,
	};
	struct cm_message message = sample(MAD_SIDR_REQ);

	message.path.local.address = (struct gid){ { 0xfd, [15] = 1 } };
	message.path.remote.address = (struct gid){ { 0xfd, [15] = 2 } };
	expect_bytes(message, question);
	expect_bytes(sample(MAD_SIDR_REP), answer);
}
/* clang-format on */
