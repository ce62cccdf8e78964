/* What the layers ask of the rules. Every function is thread-safe. */
#pragma once

#include "fault/faults.h"
#include "ib/peer_state.h"

/* The rules that strike at one place. Any more wait for the next. */
struct fault_hits {
	unsigned count;
	const struct fault_rule *rules[16];
};

/* What lasts on one device. */
struct fault_conditions {
	bool dead;
	bool removed; /* and so dead too */
	bool lacks_addresses;
	bool port_down;
	bool port_down_for_good; /* with no `for=` */
	bool gid_changed;
	bool gid_will_return; /* by `for=` */
	const struct fault_rule *gsi_lost_by;
	/* Whom no MAD reaches, and from whom none comes. */
	struct blocked_peers tx_blocked;
	struct blocked_peers rx_blocked;
};

/*
 * Counts the site, at any point but POINT_WR, and fires the rules that it triggers. The caller
 * carries out those of its own layer; for the others it is enough that the devices run.
 */
void faults_ask(struct faults *faults, const struct fault_context *context,
                struct fault_hits *hits);

/* Looks up the caller's place for the `site=` rules on WRs. That is slow, so hold no lock. */
void faults_before_post(struct faults *faults);

/*
 * A send WR is counted when it is posted, and struck when the device reaches it. Returns a trap for
 * its WQE, or 0. The device later springs it or, if the QP stops first, cancels it, and the rule
 * then goes on to the next WR.
 */
uint16_t faults_set_tag(struct faults *faults, const struct fault_context *context);
void faults_trigger_tag(struct faults *faults, uint16_t tag, const struct fault_context *context,
                        struct fault_hits *hits);
void faults_cancel_tags(struct faults *faults, uint32_t qpn);

/* A rule that is to strike a device's QPs now, by the clock or for a call. */
struct fault_request {
	const struct fault_rule *rule;
	struct fault_state *state;
	uint32_t qpn; /* not 0: that QP alone */
};

/* Returns false when the device has none left. */
bool faults_take_request(struct faults *faults, const struct device_spec *device,
                         struct fault_request *request);
/* Whether the order is for the QP at that site. The first that it is for makes the rule fire. */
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

/* When the devices must next look, or TIME_NEVER. */
uint64_t faults_next_due_ns(struct faults *faults);
