/* Handles the device's interrupts, and applies the faults of a whole device. See events.h. */
#include "mana/events.h"

#include "fault/points.h"
#include "mana/cq.h"
#include "mana/function.h"
#include "mana/qp.h"

int mana_events_start(struct mana *mana)
{
	struct mana_events *events = &mana->events;
	int error = 0;

	*events = (struct mana_events){ .reset_requests = events->reset_requests,
		                        .reconfig_requests = events->reconfig_requests };
	for (uint32_t id = 0; id < HW_EQ_COUNT && !error; id++) {
		events->eqs[id].head = MANA_PRIVATE_EQ_ENTRIES;
		error = mana_command_device(
			mana, &(struct hw_command){ .opcode = HW_CREATE_EQ,
		                                    .id = id,
		                                    .create_eq = { events->eqs[id].entries,
		                                                   MANA_PRIVATE_EQ_ENTRIES } });
	}
	return error;
}

/* The port's events are left out, since follow_rules() reads its state. */
static void dispatch(struct mana *mana, enum hw_eqe_type type, const struct hw_eqe *eqe)
{
	struct mana_qp *qp;

	if (type == HW_EQE_COMPLETION) {
		qp = id_table_find(&mana->qps_by_private_cq, eqe->id);
		if (qp)
			mana_qp_poll(mana, qp);
	} else if (type >= HW_EQE_QP_FATAL && type <= HW_EQE_QP_STOPPED) {
		qp = mana_find_qp(mana, eqe->id);
		if (qp && qp->epoch == eqe->epoch)
			mana_qp_on_event(mana, qp, type);
	}
}

static void drain(struct mana *mana, uint32_t id)
{
	uint32_t *head = &mana->events.eqs[id].head;

	for (;; ++*head) {
		const struct hw_eqe *eqe =
			&mana->events.eqs[id].entries[*head % MANA_PRIVATE_EQ_ENTRIES];
		uint32_t word = load_acquire(&eqe->type_and_owner);

		if (hw_entry_state(word, *head, MANA_PRIVATE_EQ_ENTRIES) != HW_ENTRY_NEW)
			break;
		dispatch(mana, word & HW_EQE_TYPE_MASK, eqe);
	}
	mana->hw->doorbell(mana->hw, HW_DOORBELL_EQ,
	                   hw_index_doorbell(id, *head, MANA_PRIVATE_EQ_ENTRIES) | HW_DOORBELL_ARM);
}

static bool tell_driver(struct mana *mana, enum mana_eqe_type type, uint32_t detail)
{
	return mana_eq_write(mana, mana->channel.eq, type, detail);
}

static void follow_rules(struct mana *mana)
{
	struct faults *faults = mana->backend->faults;
	struct mana_events *events = &mana->events;
	struct fault_conditions now = faults_conditions(faults, mana->backend->spec);
	unsigned reconfigs = faults->firings_of_kind[FAULT_RECONFIG_REQUEST];
	unsigned resets = faults->firings_of_kind[FAULT_RESET_REQUEST];

	events->link_is_down = now.port_down;
	if (events->driver_has_port && now.port_down != events->told_link_down &&
	    tell_driver(mana, MANA_EQE_LINK, now.port_down ? MANA_LINK_DOWN : MANA_LINK_UP))
		events->told_link_down = now.port_down;
	if (events->driver_has_rdma && now.removed != events->told_suspended &&
	    tell_driver(mana, MANA_EQE_SERVICE,
	                now.removed ? MANA_SERVICE_SUSPEND : MANA_SERVICE_RESUME))
		events->told_suspended = now.removed;
	if (reconfigs != events->reconfig_requests && tell_driver(mana, MANA_EQE_RECONFIGURE, 0))
		events->reconfig_requests = reconfigs;
	/* After this event the driver expects no answers, and frees its queues without them. */
	if (resets != events->reset_requests && tell_driver(mana, MANA_EQE_RESET, 0)) {
		events->reset_requests = resets;
		mana_close_device(mana);
	}
}

void mana_events_serve(struct mana *mana)
{
	uint32_t interrupts = 0;

	/* A busy peer could keep this going, so the backend is asked to call again instead. */
	for (unsigned pass = 0; mana->hw && pass < MANA_PRIVATE_EQ_ENTRIES; pass++) {
		interrupts = atomic_fetch_and(&mana->hw->interrupts, HW_STICKY_INTERRUPTS);
		for (uint32_t id = 0; id < HW_EQ_COUNT; id++)
			if (interrupts & HW_INTERRUPT_EQ(id))
				drain(mana, id);
		if (interrupts & HW_INTERRUPT_DEAD)
			mana_close_device(mana);
		if (!interrupts)
			break;
	}
	if (mana->hw && interrupts)
		mana->backend->serve_by(mana->backend, 0);
	if (mana->hw && faults_are_on(mana->backend->faults))
		follow_rules(mana);
}

void mana_events_sync(struct mana *mana)
{
	if (mana->hw)
		mana->hw->progress(mana->hw, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	mana_events_serve(mana);
}
