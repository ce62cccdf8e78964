/* Chooses a transport, runs its thread, and moves its messages. */
#include "tool/vm/transport.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "mana/host.h"
#include "os/thread.h"
#include "tool/common/memory.h"

bool transport_fail(struct transport *transport, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_line("QEMU's %s: %s", transport->ops->qemu_device, text);
	transport->has_failed = true;
	return false;
}

void received_fds_close(struct received_fds *fds)
{
	for (unsigned i = 0; i < fds->count; i++)
		if (fds->fds[i] >= 0)
			close(fds->fds[i]);
	fds->count = 0;
}

/* Returns false if the transport is being stopped. */
static bool await_socket(const struct transport *transport, short event)
{
	struct pollfd fds[] = { { transport->socket, event, 0 }, { transport->stop, POLLIN, 0 } };

	(void)poll(fds, ARRAY_SIZE(fds), -1);
	return !fds[1].revents;
}

/* Returns false if there were too many. */
static bool take_fds(struct msghdr *message, struct received_fds *fds)
{
	struct cmsghdr *control = CMSG_FIRSTHDR(message);
	size_t count = control ? (control->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
	bool all_fit = !(message->msg_flags & MSG_CTRUNC);

	for (size_t i = 0; i < count; i++) {
		int fd;

		memcpy(&fd, CMSG_DATA(control) + i * sizeof(fd), sizeof(fd));
		if (fds->count < TRANSPORT_MAX_FDS) {
			fds->fds[fds->count++] = fd;
		} else {
			close(fd);
			all_fit = false;
		}
	}
	return all_fit;
}

bool transport_receive(struct transport *transport, void *data, size_t length,
                       struct received_fds *fds)
{
	for (size_t done = 0; done < length;) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds->fds))];
		struct iovec rest = { (char *)data + done, length - done };
		struct msghdr message = {
			.msg_iov = &rest,
			.msg_iovlen = 1,
			.msg_control = control,
			.msg_controllen = sizeof(control),
		};
		ssize_t got = recvmsg(transport->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (got < 0 && errno == EAGAIN && await_socket(transport, POLLIN))
			continue;
		if (got <= 0)
			return false;
		if (!take_fds(&message, fds))
			return transport_fail(transport, "a message has more than %d descriptors",
			                      TRANSPORT_MAX_FDS);
		done += (size_t)got;
	}
	return true;
}

bool transport_send(struct transport *transport, const void *data, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t sent = send(transport->socket, (const char *)data + done, length - done,
		                    MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno == EAGAIN && await_socket(transport, POLLOUT))
			continue;
		if (sent < 0)
			return false;
		done += (size_t)sent;
	}
	return true;
}

static void *serve(void *argument)
{
	struct transport *transport = argument;

	for (;;) {
		struct pollfd fds[] = {
			{ transport->stop, POLLIN, 0 },
			{ transport->socket, POLLIN, 0 },
			{ transport->qtest, POLLIN, 0 },
		};

		(void)poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[0].revents || (fds[1].revents && !transport->ops->serve(transport)) ||
		    (fds[2].revents && !transport->ops->serve_qtest(transport)))
			break;
	}
	/* QEMU must not wait for an answer that will never come. */
	shutdown(transport->socket, SHUT_RDWR);
	return NULL;
}

/* QEMU calls its proxy experimental, so vfio-user comes first. */
static const struct transport_ops *choose(const struct qemu *qemu)
{
	static const struct transport_ops *const all[] = { &vfio_user_ops, &proxy_ops };
	bool has_it;

	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		if (qemu_has_device(qemu, all[i]->qemu_device, &has_it))
			return NULL;
		if (has_it)
			return all[i];
	}
	log_line("%s has neither the device %s nor %s", qemu->arguments[0], all[0]->qemu_device,
	         all[1]->qemu_device);
	return NULL;
}

static void transport_free(struct transport *transport)
{
	const int fds[] = { transport->socket, transport->qtest, transport->stop };

	if (transport->ops->close)
		transport->ops->close(transport);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	pthread_mutex_destroy(&transport->lock);
	free(transport);
}

struct transport *transport_start(struct qemu *qemu)
{
	const struct transport_ops *ops = choose(qemu);

	if (!ops)
		return NULL;

	struct transport *transport = memory_or_exit(calloc(1, ops->size));

	transport->ops = ops;
	transport->socket = transport->qtest = -1;
	pthread_mutex_init(&transport->lock, NULL);
	/* The chassis and slot must differ from those of the user's own root ports. */
	qemu_add(qemu, "-device", "pcie-root-port,id=" TRANSPORT_ROOT_PORT ",chassis=83,slot=78");
	transport->stop = eventfd(0, EFD_CLOEXEC);

	int error = transport->stop < 0 ? errno : ops->open(transport, qemu);

	if (error)
		goto log_error;
	if (mana_host_start(&transport->bus, &transport->mana))
		goto free_transport;
	error = thread_start(&transport->thread, "shadownic-qemu", serve, transport);
	if (!error)
		return transport;
	mana_host_stop(transport->mana);
log_error:
	log_line("cannot serve QEMU's %s: %s", ops->qemu_device, strerror(error));
free_transport:
	transport_free(transport);
	return NULL;
}

void transport_stop(struct transport *transport)
{
	eventfd_write(transport->stop, 1);
	pthread_join(transport->thread, NULL);
	mana_host_stop(transport->mana);
	transport_free(transport);
}
