/*
 * The send queue is sized for the WRITEs, and not for the acknowledgements that share it. A post
 * that "cannot fail" gets ENOMEM. After pytorch/tensorpipe#414.
 */
#include "support/support.h"

enum {
	WRITES = 24,
	ACKS = 4,
	ACK_OFFSET = 4096,
	ACK_SIZE = 8,
};

static void check_post(int error)
{
	if (error == ENOMEM)
		report_wrong_result("the send queue is full, although there were credits");
	require(!error);
}

int main(void)
{
	host_open();

	struct endpoint writer = endpoint_open(IS_FIXED ? WRITES + ACKS : WRITES, NULL);
	struct endpoint target = endpoint_open(ACKS, NULL);

	endpoints_connect(&writer, &target);
	for (size_t i = 0; i < ACKS; i++)
		require(post_receive(&target, ACK_OFFSET + i * ACK_SIZE, ACK_SIZE) == 0);
	for (size_t i = 0; i < WRITES; i++)
		check_post(
			post_write(&writer, i * MESSAGE_SIZE, MESSAGE_SIZE, address_of(&target)));
	for (int i = 0; i < ACKS; i++)
		check_post(post_send(&writer, ACK_OFFSET, ACK_SIZE, IBV_SEND_SIGNALED));
	for (int i = 0; i < WRITES + ACKS; i++)
		await_success(writer.cq);
	for (int i = 0; i < ACKS; i++)
		await_success(target.cq);
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
