/* Creates and destroys the device, and stops all its engines for a command, an exit or a fork. */
#include "nic/device.h"

#include <errno.h>
#include <stdlib.h>

#include "nic/direct.h"
#include "nic/fault/inject.h"
#include "nic/nic.h"
#include "nic/run.h"
#include "os/handover.h"
#include "pin/dma.h"

enum {
	QUIESCE_MS = 100,
	/* A signal handler gives up on a lock, since it may have interrupted the holder. */
	TIMEOUT_MS = 250,
	/* Stored in `refusals`, so that signal handlers wait for a stuck holder only once. */
	HOLDER_IS_STUCK = 1 << 30,
};

_Static_assert(RANK_FIRST_ENGINE + HW_MAX_ENGINES - 1 == RANK_LAST_ENGINE, "each has a rank");

static int execute_and_unlock(struct nic *nic, struct hw_command *request)
{
	bool is_halted = false;

	/* A post that found a lock taken is sent first, or a move to ERR would flush it unsent. */
	nic_make_requested_runs(nic);
	/* The command may destroy an object whose doorbell is pending. */
	nic_for_each_engine(engine, nic) {
		nic_process_doorbells(engine);
		is_halted |= engine->halted;
	}

	int error = is_halted ? EIO : nic_execute(nic, request);

	nic_run_all_and_unlock(nic, RUN_SEND);
	return error;
}

static int revoke_key(struct nic *nic, struct hw_command *request)
{
	atomic_uint *refusals = &nic->engines[0]->refusals;
	uint32_t interrupted = nic_interrupted_engines(nic);
	bool is_locked =
		nic_try_lock_all(nic, *refusals >= HOLDER_IS_STUCK ? 1 : TIMEOUT_MS, interrupted);

	if (is_locked && !interrupted)
		return execute_and_unlock(nic, request);
	if (!is_locked) {
		*refusals = HOLDER_IS_STUCK;
		return EDEADLK;
	}
	nic_direct_revoke_key(nic, request->id);
	/* The interrupted engine cannot use the key before the handler returns, but others can. */
	if (nic->engine_count > 1)
		nic_keys_disable(&nic->keys, request->id);
	nic_unlock_all_and_defer_runs(nic, interrupted);
	return EDEADLK;
}

static int command(struct hw_device *hw, struct hw_command *request)
{
	if (request->opcode == HW_REVOKE_MR)
		return revoke_key(nic_of(hw), request);
	handover_mark_child_copy_stale();
	nic_lock_all(nic_of(hw));
	return execute_and_unlock(nic_of(hw), request);
}

struct hw_device *nic_create(const struct device_spec *spec, struct link *link,
                             struct faults *faults)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->hw = (struct hw_device){ .doorbell = nic_doorbell,
		                      .ring_send = nic_ring_send,
		                      .command = command,
		                      .poll = nic_poll,
		                      .progress = nic_progress };
	nic->spec = spec;
	nic->faults = faults;
	nic->engines[0] = nic_engine_create(nic, 0, link);
	if (!nic->engines[0]) {
		free(nic);
		return NULL;
	}
	nic->engine_count = 1;
	dma_init();
	ranked_lock_init(&nic->atomic_lock, RANK_DEVICE_SHARED);
	ranked_lock_init(&nic->eq_lock, RANK_DEVICE_SHARED);
	if (link->network && link->network->needs_random_ids)
		nic_keys_randomize(&nic->keys);
	nic->rule_timer.expire = nic_on_rule_timer;
	nic_reread_rules(nic);
	nic_apply_fault_rules_on_all(nic);
	/* The port's initial state raises no event. */
	for (unsigned port = 0; port <= MAX_PORTS; port++)
		nic_notifier_cancel(&nic->engines[0]->port.notifiers[port]);
	return &nic->hw;
}

int nic_add_engine(struct hw_device *hw, struct link *link)
{
	struct nic *nic = nic_of(hw);
	struct nic_engine *added = NULL;
	int error = 0;

	nic_lock_all(nic);
	nic_for_each_engine(engine, nic)
		error = engine->halted ? EIO : error;
	if (!error && nic->engine_count < HW_MAX_ENGINES)
		added = nic_engine_create(nic, nic->engine_count, link);
	if (added) {
		lock_acquire(&added->lock);
		nic->engines[added->index] = added;
		nic->engine_count++;
		nic_for_each_engine(engine, nic)
			engine->has_siblings = true;
		nic_reread_rules(nic);
	}
	nic_run_all_and_unlock(nic, RUN_SEND);
	return error || added ? error : ENOMEM;
}

void nic_destroy(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);

	nic_for_each_engine(engine, nic)
		nic_engine_destroy(engine);
	id_table_destroy(&nic->cqs, free);
	id_table_destroy(&nic->srqs, free);
	id_pool_destroy(&nic->cq_ids);
	id_pool_destroy(&nic->srq_ids);
	nic_keys_destroy(&nic->keys);
	free(nic);
}

/* Takes the locks as a signal handler must, because a handler may have called exit(). */
void nic_quiesce(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);

	if (!nic_try_lock_all(nic, QUIESCE_MS, 0))
		return;
	nic_for_each_engine(engine, nic) {
		nic_engine_run(engine, RUN_SEND);
		nic_port_send_held(engine);
	}
	nic_run_all_and_unlock(nic, RUN_SEND);
}

bool nic_pause(struct hw_device *hw)
{
	return nic_try_lock_all(nic_of(hw), TIMEOUT_MS, 0);
}

void nic_resume(struct hw_device *hw, bool is_in_child)
{
	struct nic *nic = nic_of(hw);

	/* The parent's other threads do not exist in the child. */
	if (is_in_child) {
		nic_for_each_engine(engine, nic)
			engine->waiters = 0;
	}
	nic_unlock_all(nic);
	if (!is_in_child)
		faults_report(nic->faults);
}
