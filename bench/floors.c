/*
 * What the machine allows, with no protocol at all. Measures one floor between two processes on the
 * given CPUs, and prints microseconds one way or, for a copy, Gb/s.
 */
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum {
	CHUNK = 64 << 10,
	LARGE_MESSAGE = 1 << 20,
	SLOTS = 8,
	DESCRIPTORS = 1024,
	STEPS_PER_CLOCK_READ = 16,
	DEADLINE_S = 10
};
enum {
	TIMED,
	PEER
};
static const double WARM_UP_NS = 10e6, SAMPLE_NS = 100e6;

static struct {
	struct {
		_Alignas(128) atomic_uint n;
	} word[2];
	/* As in the shared-memory link: a cache line for each packet, stamped last. */
	struct descriptor {
		_Alignas(64) atomic_uint stamp;
		char packet[60];
	} descriptors[2][DESCRIPTORS];
	_Alignas(4096) char slot[SLOTS][CHUNK];
} * shared;

/* Private memory, at the same addresses in both processes. */
static atomic_uint inbox;
static _Alignas(4096) char source[LARGE_MESSAGE], sink[LARGE_MESSAGE];

static int cpus[2], me;
static pid_t other;

static void pin(int cpu, int second_cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	CPU_SET(second_cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "sched_setaffinity");
}

static void spin_until(const atomic_uint *word, unsigned value)
{
	while (*word != value)
		;
}

static void write_other(void *to, void *from, size_t size)
{
	struct iovec local = { from, size }, remote = { to, size };

	if (process_vm_writev(other, &local, 1, &remote, 1, 0) != (ssize_t)size)
		err(1, "process_vm_writev");
}

static void cache_line(unsigned i)
{
	if (me == PEER)
		spin_until(&shared->word[me].n, i);
	atomic_store_explicit(&shared->word[!me].n, i, memory_order_release);
	if (me == TIMED)
		spin_until(&shared->word[me].n, i);
}

static void put_descriptor(void)
{
	static unsigned count;
	struct descriptor *next = &shared->descriptors[!me][count % DESCRIPTORS];

	memcpy(next->packet, source, sizeof(next->packet));
	atomic_store_explicit(&next->stamp, ++count, memory_order_release);
	/* A sender must find out whether its peer has gone to sleep. */
	atomic_thread_fence(memory_order_seq_cst);
}

static void take_descriptor(void)
{
	static unsigned count;
	struct descriptor *next = &shared->descriptors[me][count % DESCRIPTORS];

	spin_until(&next->stamp, ++count);
	memcpy(sink, next->packet, sizeof(next->packet));
}

static void bare_rings(unsigned i)
{
	if (me == PEER)
		take_descriptor();
	put_descriptor();
	if (me == TIMED)
		take_descriptor();
}

/* Each side acknowledges a message before it answers, and waits for its own ACK, as on RC. */
static void acked_rings(unsigned i)
{
	for (int turn = TIMED; turn <= PEER; turn++) {
		if (turn == me)
			put_descriptor();
		take_descriptor();
		if (turn != me)
			put_descriptor();
	}
}

static void direct_word(unsigned i)
{
	if (me == PEER)
		spin_until(&inbox, i);
	write_other(&inbox, &i, sizeof(i));
	if (me == TIMED)
		spin_until(&inbox, i);
}

static void *deliver(void *unused)
{
	atomic_uint *word = &shared->word[me].n;

	pin(cpus[TIMED], cpus[PEER]);
	for (unsigned seen = 0;; inbox = seen = *word)
		syscall(SYS_futex, word, FUTEX_WAIT, seen, NULL, NULL, 0);
	return NULL;
}

static void wake(unsigned i)
{
	pthread_t thread;

	if (i == 1 && (errno = pthread_create(&thread, NULL, deliver, NULL)))
		err(1, "pthread_create");
	if (me == PEER)
		spin_until(&inbox, i);
	shared->word[!me].n = i;
	syscall(SYS_futex, &shared->word[!me].n, FUTEX_WAKE, 1, NULL, NULL, 0);

	if (me == TIMED)
		spin_until(&inbox, i);
}

static void copy_chunk(void *to, const void *from)
{
	memcpy(to, from, CHUNK);
	/* Nothing reads the copy, so the compiler could otherwise drop it. */
	__asm__ volatile("" : : "r"(to) : "memory");
}

static void one_copy(unsigned i)
{
	if (me == PEER)
		pause();
	copy_chunk(sink, source);
}

/* Moves one chunk of a message of that size. */
static void pass_through_ring(unsigned i, size_t message_bytes)
{
	size_t offset = (size_t)i * CHUNK % message_bytes;

	if (me == TIMED) {
		while (i - shared->word[PEER].n > SLOTS)
			;
		copy_chunk(shared->slot[i % SLOTS], source + offset);
	} else {
		while (shared->word[TIMED].n < i)
			;
		copy_chunk(sink + offset, shared->slot[i % SLOTS]);
	}
	shared->word[me].n = i;
}

static void ring_64k(unsigned i)
{
	pass_through_ring(i, CHUNK);
}

static void ring_1m(unsigned i)
{
	pass_through_ring(i, LARGE_MESSAGE);
}

static void direct_copy(unsigned i)
{
	if (me == PEER)
		pause();
	write_other(sink, source, CHUNK);
}

/* Both processes call `step` for each message, from 1 up: a round trip, or a chunk copied. */
static const struct floor {
	const char *name;
	void (*step)(unsigned i);
	bool is_copy;
} floors[] = {
	{ "cache-line", cache_line, false },
	{ "bare-rings", bare_rings, false },
	{ "acked-rings", acked_rings, false },
	{ "direct-word", direct_word, false },
	{ "wake", wake, false },

	{ "memcpy", one_copy, true },
	{ "ring-64k", ring_64k, true },
	{ "ring-1m", ring_1m, true },
	{ "direct-copy", direct_copy, true },
};

static const struct floor *find_floor(const char *name)
{
	for (size_t i = 0; i < sizeof(floors) / sizeof(*floors); i++)
		if (!strcmp(floors[i].name, name))
			return &floors[i];
	errx(2, "there is no floor named '%s'", name);
}

/* Returns the mean time of a step. */
static double step_for(const struct floor *floor, double duration_ns)
{
	static unsigned message;
	unsigned first = message;
	double start_ns = now_ns(), elapsed_ns;

	do {
		for (int i = 0; i < STEPS_PER_CLOCK_READ; i++)
			floor->step(++message);
		elapsed_ns = now_ns() - start_ns;
	} while (elapsed_ns < duration_ns);
	return elapsed_ns / (message - first);
}

static void start_peer(const struct floor *floor)
{
	pid_t parent = getpid();

	/* Yama lets a child write to its parent only if asked. Without Yama the call fails. */
	prctl(PR_SET_PTRACER, parent);
	other = fork();
	if (other < 0)
		err(1, "fork");
	if (other)
		return;
	me = PEER;
	other = parent;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(DEADLINE_S);
	pin(cpus[me], cpus[me]);
	for (unsigned i = 1;; i++)
		floor->step(i);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: %s FLOOR CPU PEER_CPU", argv[0]);
	const struct floor *floor = find_floor(argv[1]);

	cpus[TIMED] = parse_number(argv[2], 0);
	cpus[PEER] = parse_number(argv[3], 0);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	if (shared == MAP_FAILED)
		err(1, "mmap");
	memset(source, 1, sizeof(source));
	start_peer(floor);
	alarm(DEADLINE_S);
	pin(cpus[me], cpus[me]);

	step_for(floor, WARM_UP_NS);
	double step_ns = step_for(floor, SAMPLE_NS);

	kill(other, SIGKILL);
	waitpid(other, NULL, 0);
	printf("%f\n", floor->is_copy ? CHUNK * 8 / step_ns : step_ns / 2 / 1e3);
	return 0;
}
