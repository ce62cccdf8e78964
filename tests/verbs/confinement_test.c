/*
 * A program may confine itself once it is set up, as servers do. On an adapter the data path makes
 * no system call, so that changes nothing.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/harness.h"

enum confinement {
	FREE,
	NO_DESCRIPTORS,
	NO_FOLDER, /* as after dropping root, which a test does not have */
	CHROOT,
};

struct scenario {
	enum ibv_qp_type type;
	enum confinement of[2]; /* the initiator, and the target */
	bool comes_first;       /* before the QP is connected */
	enum ibv_wc_status status;
};

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	require(fd >= 0 && write(fd, text, strlen(text)) > 0 && close(fd) == 0);
}

static void gain_right_to_chroot(void)
{
	char users[32];
	char groups[32];

	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	require(unshare(CLONE_NEWUSER) == 0);
	write_file("/proc/self/uid_map", users);
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", groups);
}

static void confine(enum confinement how)
{
	if (how == NO_DESCRIPTORS) {
		require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }) == 0);
		while (dup(STDERR_FILENO) >= 0)
			;
	} else if (how == NO_FOLDER) {
		const char *fabric = getenv("SHADOWNIC_FABRIC");

		require(fabric && chmod(fabric, 0) == 0);
	} else if (how == CHROOT) {
		require(chroot("/usr") == 0);
	}
}

/* The test passes on what each side writes. */
static void play(struct peer *parent)
{
	struct scenario scenario;
	struct address remote;
	size_t side;

	peer_read(parent, &scenario, sizeof(scenario));
	peer_read(parent, &side, sizeof(side));
	if (scenario.of[side] == CHROOT)
		gain_right_to_chroot();

	struct endpoint_options options = endpoint_defaults(scenario.type);

	options.timeout = 10;

	struct endpoint *endpoint = endpoint_open(options);

	peer_write(parent, &endpoint->local, sizeof(endpoint->local));
	peer_read(parent, &remote, sizeof(remote));
	confine(scenario.comes_first ? scenario.of[side] : FREE);
	peer_meet(parent);
	endpoint_bring_to(endpoint, remote, IBV_QPS_RTS);
	confine(scenario.comes_first ? FREE : scenario.of[side]);
	post_recv(endpoint, 1, 0, KIB);
	peer_meet(parent);
	if (side == 1 && !scenario.status)
		expect_success(endpoint->recv_cq, 1);
	post_send(endpoint, IBV_WR_SEND, 2, 8);
	expect_wc(endpoint->send_cq, 2, scenario.status);
	if (side == 0 && !scenario.status)
		expect_success(endpoint->recv_cq, 1);
	peer_meet(parent);
	/* A sanitizer could not do its checks at exit. */
	syscall(SYS_exit_group, 0);
}

/* For the peers that start from now on. The caller frees the name. */
static char *new_fabric(void)
{
	char *folder = get_current_dir_name();
	char *fabric;

	require(folder && asprintf(&fabric, "%s/fabric-XXXXXX", folder) > 0 && mkdtemp(fabric));
	require(setenv("SHADOWNIC_FABRIC", fabric, 1) == 0);
	free(folder);
	return fabric;
}

static void run(struct scenario scenario)
{
	char *fabric = new_fabric();
	struct peer peers[2];
	struct address addresses[2];
	char mark;

	for (size_t side = 0; side < 2; side++) {
		peers[side] = peer_start(play, NULL);
		peer_write(&peers[side], &scenario, sizeof(scenario));
		peer_write(&peers[side], &side, sizeof(side));
		peer_read(&peers[side], &addresses[side], sizeof(*addresses));
	}
	for (size_t side = 0; side < 2; side++)
		peer_write(&peers[side], &addresses[!side], sizeof(*addresses));
	for (int meeting = 0; meeting < 3; meeting++) {
		for (size_t side = 0; side < 2; side++)
			peer_read(&peers[side], &mark, 1);
		for (size_t side = 0; side < 2; side++)
			peer_write(&peers[side], &mark, 1);
	}
	for (size_t side = 0; side < 2; side++)
		peer_finish(&peers[side]);
	free(fabric);
}

/* UD has no connection, so for it the confinement always comes before the peer is known. */
static void run_each_way(enum confinement initiator, enum confinement target)
{
	run((struct scenario){ IBV_QPT_RC, { initiator, target }, .comes_first = false });
	run((struct scenario){ IBV_QPT_RC, { initiator, target }, .comes_first = true });
	run((struct scenario){ IBV_QPT_UD, { initiator, target }, .comes_first = false });
}

static void first_packet_needs_no_free_descriptor(void **state)
{
	run_each_way(NO_DESCRIPTORS, FREE);
	run_each_way(FREE, NO_DESCRIPTORS);
	run_each_way(NO_DESCRIPTORS, NO_DESCRIPTORS);
}

static void first_packet_needs_no_right_to_the_fabrics_folder(void **state)
{
	run_each_way(NO_FOLDER, NO_FOLDER);
}

static void first_packet_leaves_and_enters_a_chroot(void **state)
{
	/* TSan has a thread of its own, which rules out a new user namespace. */
	if (SANITIZED)
		skip();
	run_each_way(CHROOT, FREE);
	run_each_way(FREE, CHROOT);
	run((struct scenario){ IBV_QPT_RC, { CHROOT, CHROOT }, .comes_first = false });
}

static void processes_that_can_never_meet_get_an_error_and_do_not_hang(void **state)
{
	if (SANITIZED)
		skip();
	run((struct scenario){ IBV_QPT_RC, { CHROOT, CHROOT }, true, IBV_WC_RETRY_EXC_ERR });
}

static void *open_endpoint(void *unused)
{
	return endpoint_open(endpoint_defaults(IBV_QPT_RC));
}

/* The thread would get an engine of its own, which could not join the fabric. */
static void start_thread_when_confined(struct peer *parent)
{
	struct endpoint *early = open_endpoint(NULL);
	pthread_t thread;
	void *late;

	confine(NO_FOLDER);
	require(!pthread_create(&thread, NULL, open_endpoint, NULL) &&
	        !pthread_join(thread, &late));
	endpoints_connect(early, late);
	expect_delivery(early, late);
	syscall(SYS_exit_group, 0);
}

static void a_thread_that_starts_late_can_still_create_qps(void **state)
{
	char *fabric = new_fabric();
	struct peer peer = peer_start(start_thread_when_confined, NULL);

	peer_finish(&peer);
	free(fabric);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(first_packet_needs_no_free_descriptor),
		cmocka_unit_test(first_packet_needs_no_right_to_the_fabrics_folder),
		cmocka_unit_test(first_packet_leaves_and_enters_a_chroot),
		cmocka_unit_test(a_thread_that_starts_late_can_still_create_qps),
		cmocka_unit_test(processes_that_can_never_meet_get_an_error_and_do_not_hang),
	};

	return run_tests_apart(argc, argv, tests);
}
