/*
 * Plugs the MANA function into QEMU. A transport adds its arguments to QEMU's, and has a thread
 * that checks QEMU's messages and passes them to the function.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "mana/mana.h"
#include "tool/vm/qemu.h"

/* The id of the root port. Linux 6.16 and 6.17 oops if the function is in no slot. */
#define TRANSPORT_ROOT_PORT "shadownic-port"

enum {
	TRANSPORT_MAX_FDS = 16, /* in one message */
};

struct transport;

struct transport_ops {
	const char *qemu_device;
	size_t size; /* of the structure that begins with the transport */
	/* Opens the sockets, and adds QEMU's arguments. Returns 0 or an errno. */
	int (*open)(struct transport *transport, struct qemu *qemu);
	/* Each is called when its socket can be read, and returns whether to go on. */
	bool (*serve)(struct transport *transport);
	bool (*serve_qtest)(struct transport *transport);
	void (*close)(struct transport *transport); /* may be NULL */
};

struct transport {
	struct mana_bus bus;
	const struct transport_ops *ops;
	struct mana *mana;
	int socket;
	int qtest; /* or -1 */
	int stop;  /* an eventfd that ends the thread */
	pthread_t thread;
	/* Guards what `bus.interrupt` uses. Its holder must not call the function. */
	pthread_mutex_t lock;
	atomic_bool has_failed; /* QEMU broke the protocol, which has been logged */
};

/* The descriptors that came with a message. One that a transport keeps is set to -1. */
struct received_fds {
	int fds[TRANSPORT_MAX_FDS];
	unsigned count;
};

extern const struct transport_ops proxy_ops;
extern const struct transport_ops vfio_user_ops;

/*
 * Starts the function, on the best transport that this QEMU has. Returns NULL after logging why it
 * could not.
 */
struct transport *transport_start(struct qemu *qemu);
void transport_stop(struct transport *transport);

/* The rest is for the transports. Each that returns a bool returns whether to go on. */
bool transport_receive(struct transport *transport, void *data, size_t length,
                       struct received_fds *fds);
bool transport_send(struct transport *transport, const void *data, size_t length);
bool transport_fail(struct transport *transport, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void received_fds_close(struct received_fds *fds);
