/* Cancelling a peer's direct copy. */
#include <string.h>

#include "link/shm/remote_copy.h"
#include "support/test.h"

/* Ids that are negative, or too large for any process, name no thread to wait for. */
TEST(cancelling_a_copy_returns_when_its_slot_holds_garbage)
{
	for (int byte = 1; byte < 256; byte++) {
		struct copy_slot slot;

		memset(&slot, byte, sizeof(slot));
		remote_copy_cancel(&slot);
		assert_null(slot.remote[0].base);
	}
}
