/* What the layers ask of the rules. Every function is thread-safe. */
#pragma once

#include "fault/faults.h"
#include "ib/peer_state.h"

/* The rules that apply to one fault context. Any that do not fit wait for the next context. */
struct fault_hits {
	unsigned count;
	const struct fault_rule *rules[16];
};

/* The combined effect of the faults that are in force on one device. */
struct fault_conditions {
	bool dead;
	bool removed; /* and so dead too, unless it is a guest's */
	bool lacks_addresses;
	uint8_t ports_down;            /* a bit for each, by its number */
	uint8_t ports_down_for_good;   /* with no `for=` */
	uint8_t ports_down_in_process; /* by a rule with no `scope=host` */
	bool port_down;                /* every port is */
	bool port_down_for_good;
	bool gid_changed;
	bool gid_will_return; /* by `for=` */
	bool gids_reindexed;
	unsigned neighbor_updates; /* so far */
	const struct fault_rule *gsi_lost_by;
	/* The peers to which MADs are blocked, and those from which they are blocked. */
	struct blocked_peers tx_blocked;
	struct blocked_peers rx_blocked;
};

/*
 * Counts the context, at any point but POINT_WR, and fires the rules that it triggers. The caller
 * applies the effects that belong to its own layer. The devices apply the others when they next
 * run.
 */
void faults_ask(struct faults *faults, const struct fault_context *context,
                struct fault_hits *hits);

/* Looks up the call site for the `site=` rules on WRs. That is slow, so hold no lock. */
void faults_before_post(struct faults *faults);

/*
 * A send WR is counted when it is posted, but the rule fires only when the device reaches it.
 * Returns a fault tag for its WQE, or 0. The device later triggers the tag. If the QP stops first,
 * the device cancels the tag, and the rule can pick another WR.
 */
uint16_t faults_count_wr(struct faults *faults, const struct fault_context *context);
void faults_trigger_tag(struct faults *faults, uint16_t tag, const struct fault_context *context,
                        struct fault_hits *hits);
void faults_cancel_tags(struct faults *faults, uint32_t qpn);

/*
 * A request to apply a rule to a device's QPs now, because its time has come or a call triggered
 * it.
 */
struct fault_request {
	const struct fault_rule *rule;
	struct fault_state *state;
	uint32_t qpn; /* not 0: that QP alone */
};

/* Returns false when the device has none left. */
bool faults_take_request(struct faults *faults, const struct device_spec *device,
                         struct fault_request *request);
/* Whether the request applies to the context's QP. The rule fires at the first QP that matches. */
bool faults_request_matches(struct faults *faults, const struct fault_request *request,
                            const struct fault_context *context);

struct fault_conditions faults_conditions(struct faults *faults, const struct device_spec *device);
bool faults_is_in_force(struct faults *faults, const struct fault_rule *rule);

/*
 * As faults_ask() and faults_conditions(), for a caller that holds a device's lock. These do no
 * I/O, and the device calls faults_report() when it has released the lock.
 */
void faults_ask_in_device(struct faults *faults, const struct fault_context *context,
                          struct fault_hits *hits);
struct fault_conditions faults_conditions_in_device(struct faults *faults,
                                                    const struct device_spec *device);

/* When a rule next starts or ends by the clock, or TIME_NEVER. */
uint64_t faults_next_due_ns(struct faults *faults);
