/*
 * Copies with process_vm_readv() and process_vm_writev(), and cancels such copies at the target.
 * remote_copy.h explains the guard page that makes this safe.
 */
#include "link/shm/remote_copy.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/log.h"
#include "os/mapping.h"
#include "os/self.h"
#include "os/thread.h"
#include "util/clock.h"
#include "util/lock.h"
#include "util/random.h"

enum {
	GUARD_POSITIONS = 1 << 22, /* pages */
	LAST_WORD = 8,
	SMALLEST_PAGE = 4096,
	SPIN_NS = 20000,
	PAUSE_NS = 50000,
	COPY_CPU_TICKS = 20, /* of 10 ms; no copy takes anything like as long */
	LOG_AFTER_S = 5,
	PROC_TEXT_SIZE = 512,
};

_Static_assert(sizeof(((struct copy_slot *)0)->remote[0]) == sizeof(struct iovec),
               "the kernel reads it");

/*
 * remote_copy_cancel() needs a /proc that shows our PID namespace, to find the initiator's thread.
 */
static bool has_own_proc(void)
{
	char name[16] = "";

	return readlink("/proc/self", name, sizeof(name) - 1) > 0 &&
	       strtol(name, NULL, 10) == getpid();
}

/* Forked siblings share the kernel's random layout, so we add a random distance to it. */
static void *map_guard(void)
{
	size_t page = (size_t)getpagesize();
	void *hint = NULL;

	for (;;) {
		void *guard = mmap(hint, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		                   -1, 0);

		if (guard == MAP_FAILED)
			return NULL;
		if (hint)
			return guard;
		munmap(guard, page);
		/* Setting the `page` bit keeps the hint from being NULL. */
		hint = (void *)(((uintptr_t)guard - random_unseeded() % GUARD_POSITIONS * page) |
		                page);
	}
}

void copy_party_init(struct copy_party *self)
{
	*self = (struct copy_party){ .pid = getpid(), .pid_namespace = self_pid_namespace() };
	if (self->pid_namespace && has_own_proc())
		self->guard = map_guard();
	if (self->guard)
		madvise(self->guard, 1, MADV_DONTFORK);
}

void copy_party_destroy(struct copy_party *self)
{
	if (self->guard)
		munmap(self->guard, 1);
}

/*
 * Lists the remote buffers, and returns how many there are. The kernel takes them in turn, so the
 * last word of a WRITE lands last.
 */
static unsigned list_remote(struct copy_slot *slot, void *guard, uint8_t *memory,
                            const struct transfer *transfer)
{
	size_t tail =
		transfer->right == GRANT_WRITE && transfer->length > LAST_WORD ? LAST_WORD : 0;

	store_relaxed(&slot->remote[1].base, memory);
	slot->remote[1].length = transfer->length - tail;
	store_relaxed(&slot->remote[2].base, memory + transfer->length - tail);
	slot->remote[2].length = tail;
	slot->remote[0].length = 1;
	store_relaxed(&slot->remote[0].base, guard);
	return tail ? 3 : 2;
}

/* Uses syscall(), so that a sanitizer in the program does not intercept the copy. */
static long call_process_vm(const struct copy_slot *slot, unsigned remote_count, pid_t pid,
                            const struct transfer *transfer)
{
	uint8_t guard_byte = 0;
	struct iovec local[TRANSFER_MAX_PARTS + 1];

	local[0] = (struct iovec){ &guard_byte, 1 };
	memcpy(local + 1, transfer->parts, transfer->part_count * sizeof(*local));

	long copied = syscall(
		transfer->right == GRANT_WRITE ? SYS_process_vm_writev : SYS_process_vm_readv, pid,
		local, transfer->part_count + 1UL, slot->remote, (unsigned long)remote_count, 0UL);

	return copied < 0 ? -errno : copied;
}

/* Finds which side's memory was unmapped or protected while it was registered. */
static enum copy_result whose_fault(const struct transfer *transfer)
{
	for (const struct iovec *part = transfer->parts;
	     part < transfer->parts + transfer->part_count; part++)
		if (mapping_check_access(part->iov_base, part->iov_len,
		                         transfer->right == GRANT_READ))
			return COPY_LOCAL_FAULT;
	return COPY_REMOTE_FAULT;
}

static enum copy_result result_of(long copied, const struct transfer *transfer)
{
	/* The count includes the guard's byte. */
	if (copied > transfer->length)
		return COPY_DONE;
	if (copied == -EPERM || copied == -ENOSYS)
		return COPY_FORBIDDEN;
	return copied > 0 ? whose_fault(transfer) : COPY_DECLINED;
}

/*
 * A page fault inside the system call would keep a cancellation waiting, so the pages are touched
 * first.
 */
__attribute__((no_sanitize("address", "thread"))) static void
touch_local_pages(const struct transfer *transfer)
{
	for (const struct iovec *part = transfer->parts;
	     part < transfer->parts + transfer->part_count; part++) {
		uintptr_t end = (uintptr_t)part->iov_base + part->iov_len;

		for (uintptr_t at = (uintptr_t)part->iov_base; at < end;
		     at = (at | (SMALLEST_PAGE - 1)) + 1)
			(void)*(volatile const char *)at;
	}
}

enum copy_result remote_copy(struct copy_slot *slot, const struct copy_party *self,
                             const struct copy_party *target, const struct grants *grants,
                             const struct transfer *transfer)
{
	uint32_t version;
	uint8_t *memory = grants_look_up(grants, transfer, &version);

	if (!memory)
		return COPY_DECLINED;
	touch_local_pages(transfer);

	unsigned remote_count = list_remote(slot, target->guard, memory, transfer);
	int saved_errno = errno;

	/*
	 * The target changes the version and then reads the slot, so at least one side sees the
	 * other's store.
	 */
	slot->process = self->pid;
	atomic_exchange(&slot->thread, thread_id());
	store_load_fence_after_lock();

	long copied = load_relaxed(&grants->version) == version
	                      ? call_process_vm(slot, remote_count, target->pid, transfer)
	                      : 0;

	store_release(&slot->thread, 0);

	enum copy_result result = result_of(copied, transfer);

	errno = saved_errno;
	return result;
}

/* A frozen thread, as in a paused container, still shows the call that it has just left. */
static bool may_sleep_in_call(const struct copy_slot *slot, pid_t thread)
{
	char text[PROC_TEXT_SIZE];

	if (thread_read_file(slot->process, thread, "syscall", text, sizeof(text)) == 0 &&
	    *text != 'r') {
		long number = strtol(text, NULL, 10);

		if (number != SYS_process_vm_writev && number != SYS_process_vm_readv)
			return false;
	}
	return thread_read_file(slot->process, thread, "wchan", text, sizeof(text)) ||
	       !(strstr(text, "freezer") || strstr(text, "refrigerator"));
}

/* `fields` is the stat file from the state on. Its 12th and 13th fields are the CPU times. */
static uint64_t cpu_ticks_in(const char *fields)
{
	char *rest;

	for (int skipped = 0; skipped < 11 && strchr(fields, ' '); skipped++)
		fields = strchr(fields, ' ') + 1;

	uint64_t user = strtoull(fields, &rest, 10);

	return user + strtoull(rest, NULL, 10);
}

/*
 * The thread holds the slot, but it may be stopped, dead or in a signal handler. It is then outside
 * the call, and a call that it has yet to make fails on the guard.
 */
static bool may_be_copying(const struct copy_slot *slot, pid_t thread, uint64_t *first_ticks)
{
	char text[PROC_TEXT_SIZE];
	int error = thread_read_file(slot->process, thread, "stat", text, sizeof(text));

	/*
	 * With no /proc, as after a chroot, we can learn only whether the thread exists. The ids
	 * may also be garbage that a faulty peer wrote.
	 */
	if (error)
		return tgkill(slot->process, thread, 0) == 0 || (errno != ESRCH && errno != EINVAL);

	const char *name_end = strrchr(text, ')');

	/* Stopped, traced, a zombie or dead. */
	if (!name_end || strchr("TtZX", name_end[2]))
		return false;
	if (name_end[2] != 'R')
		return may_sleep_in_call(slot, thread);

	uint64_t ticks = cpu_ticks_in(name_end + 2);

	*first_ticks = min_u64(*first_ticks, ticks);
	return ticks - *first_ticks < COPY_CPU_TICKS;
}

/*
 * This never times out on a copy that is under way, since the copy could then write to freed
 * memory.
 */
static void await_end(const struct copy_slot *slot, pid_t thread)
{
	struct timespec pause = timespec_of(PAUSE_NS);
	uint64_t start_ns = clock_now_ns();
	uint64_t first_ticks = UINT64_MAX;
	bool has_logged = false;

	/* A later copy, which has seen the changed grants, restores the guard entry. */
	while (slot->thread == thread && !slot->remote[0].base) {
		uint64_t waited_ns = clock_now_ns() - start_ns;

		if (waited_ns < SPIN_NS)
			continue;
		if (!may_be_copying(slot, thread, &first_ticks))
			return;
		if (waited_ns > LOG_AFTER_S * NS_PER_S && !has_logged) {
			log_line("waiting for process %d to finish a copy to or from registered "
			         "memory",
			         slot->process);
			has_logged = true;
		}
		nanosleep(&pause, NULL);
	}
}

void remote_copy_cancel(struct copy_slot *slot)
{
	pid_t thread = slot->thread;

	if (!thread)
		return;

	int saved_errno = errno;
	int cancel = cancel_disable();

	/* One store, since the kernel may be reading the list just now. */
	slot->remote[0].base = NULL;
	await_end(slot, thread);
	cancel_restore(cancel);
	errno = saved_errno;
}
