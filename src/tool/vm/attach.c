/* Runs the user's QEMU with the function, and with RAM that the function can reach. */
#include "tool/vm/attach.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "os/log.h"
#include "tool/common/child.h"
#include "tool/common/command.h"
#include "tool/vm/transport.h"

/* QEMU takes one dash or two. */
static bool is_option(const char *word, const char *name)
{
	return word[0] == '-' && strcmp(word + 1 + (word[1] == '-'), name) == 0;
}

/* A memfd is shared unless it is told otherwise, and any other backend is the opposite. */
static bool is_shared(const char *backend)
{
	if (strstr(backend, "memory-backend-memfd"))
		return !strstr(backend, "share=off") && !strstr(backend, "\"share\":false");
	return strstr(backend, "memory-backend-file") &&
	       (strstr(backend, "share=on") || strstr(backend, "\"share\":true"));
}

/* The size in the value of -m, which is SIZE[,KEY=VALUE]... or has the key `size`. */
static const char *size_in(const char *value)
{
	const char *key = strstr(value, "size=");

	return key ? key + strlen("size=") : value;
}

static int share_ram(struct qemu *qemu, char **command)
{
	const char *size = "128M"; /* QEMU's default */
	bool has_backend = false;
	bool has_shared_backend = false;

	for (char **word = command + 1; word[0] && word[1]; word++) {
		if (is_option(word[0], "m"))
			size = size_in(word[1]);
		has_backend |= strstr(word[1], "memory-backend=") ||
		               (is_option(word[0], "numa") && strstr(word[1], "memdev="));
		has_shared_backend |= is_option(word[0], "object") && is_shared(word[1]);
	}
	if (has_backend && !has_shared_backend) {
		log_line("the device cannot reach the guest's RAM: use memory-backend-memfd with "
		         "share=on, or give no memory backend");
		return EINVAL;
	}
	if (has_backend)
		return 0;

	int length = (int)strcspn(size, ",");

	qemu_add(qemu, "-object", "memory-backend-memfd,id=shadownic-ram,share=on,size=%.*s%s",
	         length, size, length && isdigit((unsigned char)size[length - 1]) ? "M" : "");
	qemu_add(qemu, "-machine", "memory-backend=shadownic-ram");
	return 0;
}

static int check_command(char **command)
{
	for (char **word = command + 1; *word; word++) {
		if (is_option(*word, "daemonize")) {
			log_line("QEMU cannot have -daemonize, since the device ends when it "
			         "returns");
			return EINVAL;
		}
	}
	return 0;
}

int attach_run(char **command, struct verdict *verdict)
{
	struct qemu qemu = { 0 };
	struct transport *transport = NULL;
	int wait_status = 0;

	for (char **word = command; *word; word++)
		qemu_add_word(&qemu, *word);
	if (!check_command(command) && !share_ram(&qemu, command))
		transport = transport_start(&qemu);
	if (transport && qemu_start(&qemu, -1) == 0) {
		wait_status = qemu_wait(&qemu);
		verdict->has_command_ended = !transport->has_failed;
	}
	qemu_free(&qemu);
	if (transport)
		transport_stop(transport);
	return verdict->has_command_ended ? child_propagate_exit(wait_status) : EXIT_OWN_FAILURE;
}
