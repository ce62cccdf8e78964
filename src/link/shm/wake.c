/*
 * Decides which thread runs the device, and when a peer must be woken.
 *
 * Waking the progress thread costs 10 to 20 us. So a program that keeps polling takes a lease: a
 * flag in its slot that tells peers not to wake it. During the lease the progress thread naps
 * (sleeps for a fixed time), and it ends the lease once a nap passes with hardly a poll. A lease
 * covers one-sided requests only after pollers have been seen to serve them, since many programs
 * poll for a moment and then spin on memory.
 */
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/shm/private.h"

enum {
	POLLS_TO_LEASE = 16, /* more than a program makes between arming a CQ and sleeping */
	POLLS_TO_RENEW = 8,
	SERVED_TO_WIDEN = 64, /* one-sided packets that pollers serve before LEASE_ALL */
	YIELDING_POLLS = 64,
	NAP_NS = 1000000,
	LINGER_NS = 50000,
	MAX_LINGER_BACKOFF = 64,
	YIELDS_AFTER_WRITE = 4,
	MAX_YIELD_BACKOFF = 1024,
};

static NOINLINE void wake(struct fabric_slot *slot)
{
	if (slot->asleep && atomic_exchange(&slot->asleep, 0))
		syscall(SYS_futex, &slot->asleep, FUTEX_WAKE, 1, NULL, NULL, 0);
}

ALWAYS_INLINE void shm_wake_peer(struct fabric_slot *slot, bool one_sided)
{
	if (slot->lease < (one_sided ? LEASE_ALL : LEASE_COMPLETIONS))
		wake(slot);
}

static bool is_progress_thread(struct shm_link *shm)
{
	return pthread_equal(pthread_self(), load_relaxed(&shm->waker.server));
}

ALWAYS_INLINE void shm_schedule(struct shm_link *shm, uint64_t deadline_ns)
{
	struct shm_waker *waker = &shm->waker;

	if (load_relaxed(&waker->deadline_ns) != deadline_ns)
		waker->deadline_ns = deadline_ns;
	if (deadline_ns < waker->sleeps_until_ns && !shm->member.slot->lease &&
	    !is_progress_thread(shm))
		wake(shm->member.slot);
}

void shm_note_one_sided(struct shm_link *shm, uint32_t packets)
{
	struct fabric_slot *slot = shm->member.slot;
	uint32_t lease = LEASE_COMPLETIONS;
	uint32_t before = load_relaxed(&slot->served_by_pollers);
	uint32_t served = is_progress_thread(shm) ? 0 : min_u32(before + packets, SERVED_TO_WIDEN);

	if (served != before)
		store_relaxed(&slot->served_by_pollers, served);
	if (served == SERVED_TO_WIDEN && slot->lease == lease)
		atomic_compare_exchange_strong(&slot->lease, &lease, LEASE_ALL);
}

static uint32_t polls_of(const struct shm_link *shm)
{
	return load_relaxed(&shm->link.idle.polls);
}

static void end_lease(struct shm_link *shm)
{
	store_relaxed(&shm->waker.polls_at_lapse, polls_of(shm));
	if (!shm->member.slot->lease)
		return;
	shm->member.slot->lease = LEASE_NONE;
	/* The run that follows finds what peers sent while they still saw the lease. */
	store_load_fence();
}

static COLD void take_lease(struct shm_link *shm)
{
	shm->member.slot->lease = LEASE_COMPLETIONS;
	/* The progress thread must start napping, so that it notices when the polling stops. */
	wake(shm->member.slot);
}

/* The counters are hints: threads that race may lose a count. */
ALWAYS_INLINE uint32_t shm_count_poll(struct shm_link *shm)
{
	uint32_t polls = polls_of(shm) + 1;

	store_relaxed(&shm->link.idle.polls, polls);
	if (unlikely(!load_relaxed(&shm->member.slot->lease)) &&
	    polls - load_relaxed(&shm->waker.polls_at_lapse) >= POLLS_TO_LEASE)
		take_lease(shm);
	return polls;
}

/* A peer that last ran on this CPU cannot answer until we let go of it. */
bool shm_partner_needs_cpu(const struct shm_link *shm)
{
	const struct fabric_slot *partner = load_relaxed(&shm->waker.partner);

	return partner && load_relaxed(&partner->cpu) == load_relaxed(&shm->member.slot->cpu) &&
	       (load_relaxed(&shm->waker.idle_polls) < YIELDING_POLLS ||
	        (load_relaxed(&partner->lease) && load_relaxed(&partner->identity)));
}

static void yield_to_partner(struct shm_link *shm)
{
	if (!shm_partner_needs_cpu(shm))
		return;
	store_relaxed(&shm->waker.idle_polls,
	              min_u32(load_relaxed(&shm->waker.idle_polls) + 1, YIELDING_POLLS));
	sched_yield();
}

/* Two programs that spin on memory for each other's WRITEs make no call in which we could yield. */
static void yield_for_answer(struct shm_link *shm)
{
	struct fabric_slot *partner = load_relaxed(&shm->waker.partner);
	uint32_t theirs = load_relaxed(&partner->lone_writes);

	store_relaxed(&shm->link.yields_after_post, false);
	shm->member.slot->lone_writes++;
	if (!backoff_should_try(&shm->waker.yielding))
		return;
	for (int i = 0; i < YIELDS_AFTER_WRITE && load_relaxed(&partner->lone_writes) == theirs;
	     i++)
		sched_yield();
	backoff_note_outcome(&shm->waker.yielding, load_relaxed(&partner->lone_writes) != theirs,
	                     MAX_YIELD_BACKOFF);
}

void shm_hint_activity(struct link *link, enum link_activity activity)
{
	struct shm_link *shm = shm_link_of(link);

	switch (activity) {
	case LINK_POSTED:
		yield_for_answer(shm);
		break;
	case LINK_POLLING:
		shm_count_poll(shm);
		break;
	case LINK_IDLE:
		yield_to_partner(shm);
		break;
	case LINK_STARVED:
		sched_yield();
		break;
	case LINK_SLEEPING:
		end_lease(shm);
		break;
	}
}

/* The progress thread's own state. */
struct server {
	struct shm_link *shm;
	bool (*run)(void *context);
	void *context;
	struct backoff lingering;
	uint64_t nap_ends_ns; /* 0 if none has begun; a wake-up does not end it */
	uint32_t polls_before_nap;
};

/* Returns whether to run again at once: there was work, and no poller will do the rest. */
static bool serve_once(struct server *server)
{
	struct shm_link *shm = server->shm;
	uint32_t polls = polls_of(shm);

	return server->run(server->context) && !(shm->member.slot->lease && polls_of(shm) != polls);
}

/*
 * Staying awake for a moment saves a wake-up for each packet of a stream. But it takes the CPU from
 * a program that is waiting for our last result, so we back off while it finds no work.
 */
static bool linger(struct server *server)
{
	bool worked = false;

	if (server->shm->member.slot->lease || !backoff_should_try(&server->lingering))
		return false;
	for (uint64_t end_ns = clock_now_ns() + LINGER_NS; !worked && clock_now_ns() < end_ns;)
		worked = server->run(server->context);
	return backoff_note_outcome(&server->lingering, worked, MAX_LINGER_BACKOFF);
}

/* Returns true if the deadline passed, and false if the thread was woken. */
static bool sleep_until(struct shm_link *shm, uint64_t until_ns)
{
	struct fabric_slot *slot = shm->member.slot;
	struct timespec until = timespec_of(until_ns);

	do
		syscall(SYS_futex, &slot->asleep, FUTEX_WAIT_BITSET, 1,
		        until_ns == TIME_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
	while (slot->asleep && clock_now_ns() < until_ns);
	return slot->asleep;
}

static void nap_while_leased(struct server *server)
{
	struct shm_link *shm = server->shm;
	struct shm_waker *waker = &shm->waker;

	for (;;) {
		if (!server->nap_ends_ns) {
			server->nap_ends_ns = clock_now_ns() + NAP_NS;
			server->polls_before_nap = polls_of(shm);
		}
		waker->sleeps_until_ns = server->nap_ends_ns;
		if (!sleep_until(shm, server->nap_ends_ns))
			return;
		server->nap_ends_ns = 0;
		if (polls_of(shm) - server->polls_before_nap < POLLS_TO_RENEW)
			end_lease(shm);
		/* A slow poller looks at the timers too seldom. */
		if (!shm->member.slot->lease || waker->deadline_ns <= clock_now_ns())
			return;
	}
}

static void sleep_or_nap(struct server *server)
{
	struct shm_link *shm = server->shm;
	struct shm_waker *waker = &shm->waker;

	if (shm->member.slot->lease) {
		nap_while_leased(server);
		return;
	}

	uint64_t deadline_ns = waker->deadline_ns;

	server->nap_ends_ns = 0;
	waker->sleeps_until_ns = deadline_ns;
	sleep_until(shm, min_u64(deadline_ns, waker->deadline_ns));
}

void shm_link_serve(struct link *link, bool (*run)(void *context), void *context)
{
	struct shm_link *shm = shm_link_of(link);
	struct shm_waker *waker = &shm->waker;
	struct server server = { .shm = shm, .run = run, .context = context };

	waker->server = pthread_self();
	for (bool worked = false; !waker->stopping;) {
		while (serve_once(&server) && !waker->stopping)
			worked = true;
		worked = worked && linger(&server);
		if (worked)
			continue;
		/*
		 * Announce the sleep, and then check for work once more. A sender that this check
		 * misses sees the flag.
		 */
		waker->sleeps_until_ns = TIME_NEVER;
		shm->member.slot->asleep = 1;
		store_load_fence();
		worked = serve_once(&server);
		if (!worked && !waker->stopping)
			sleep_or_nap(&server);
		shm->member.slot->asleep = 0;
		waker->sleeps_until_ns = 0;
	}
}

void shm_link_stop_serving(struct link *link)
{
	struct shm_link *shm = shm_link_of(link);

	shm->waker.stopping = true;
	wake(shm->member.slot);
}
