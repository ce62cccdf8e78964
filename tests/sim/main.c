/* Runs seeds in worker processes, so that a crash or a hang still names its seed. */
#include <getopt.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fault/kinds.h"
#include "faults.h"
#include "ib/feth.h"
#include "workload.h"

enum {
	MAX_JOBS = 1024,
	HANG_S = 10, /* of real time, for a seed that takes a millisecond */
};

static const char usage[] =
	"Usage: simulate [--first SEED] [--seeds COUNT] [--jobs COUNT] [--trace]\n"
	"                [--require-coverage]\n";

static uint64_t first_seed = 1, seed_count = 1, job_count = 1;
static bool requires_coverage;

/* In memory that the parent shares. */
static struct worker {
	pid_t pid;
	uint64_t seed;
	struct totals totals;
} * workers;

static bool parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "first", required_argument, NULL, 'f' },
		{ "seeds", required_argument, NULL, 's' },
		{ "jobs", required_argument, NULL, 'j' },
		{ "trace", no_argument, NULL, 't' },
		{ "require-coverage", no_argument, NULL, 'c' },
		{ 0 },
	};
	bool is_valid = true;

	for (int option; is_valid && (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 'f')
			is_valid = text_to_number(optarg, INT64_MAX, &first_seed);
		else if (option == 's')
			is_valid = text_to_number(optarg, INT64_MAX, &seed_count) && seed_count;
		else if (option == 'j')
			is_valid = text_to_number(optarg, MAX_JOBS, &job_count) && job_count;
		else if (option == 't')
			is_tracing = true;
		else if (option == 'c')
			requires_coverage = true;
		else
			is_valid = false;
	}
	return is_valid && optind == argc;
}

static _Noreturn void work(struct worker *worker)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Or each seed would give its devices' memory back to the kernel, and fault it in again. */
	mallopt(M_MMAP_THRESHOLD, 16 << 20);
	mallopt(M_TRIM_THRESHOLD, 64 << 20);
	for (uint64_t i = (uint64_t)(worker - workers); i < seed_count; i += job_count) {
		worker->seed = first_seed + i;
		alarm(is_tracing ? 0 : HANG_S);
		run_seed(worker->seed);
	}
	worker->totals = totals;
	exit(0);
}

static void report_failure(const struct worker *worker, int status, const char *program)
{
	if (WIFSIGNALED(status))
		(void)fprintf(stderr, "%s\n",
		              WTERMSIG(status) == SIGALRM ? "a call never returns"
		                                          : strsignal(WTERMSIG(status)));
	(void)fprintf(stderr,
	              "Seed %" PRIu64 " failed. To replay it: %s --first %" PRIu64 " --trace\n",
	              worker->seed, program, worker->seed);
}

/* Returns at the first failure. The other workers then die with this process. */
static bool run_workers(const char *program)
{
	int status;

	workers = mmap(NULL, job_count * sizeof(*workers), PROT_READ | PROT_WRITE,
	               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	require(workers != MAP_FAILED, "out of memory");
	for (uint64_t i = 0; i < job_count; i++) {
		pid_t pid = fork();

		require(pid >= 0, "cannot start a worker");
		if (pid == 0)
			work(&workers[i]);
		workers[i].pid = pid;
	}
	for (pid_t pid; (pid = wait(&status)) > 0;) {
		for (uint64_t i = 0; i < job_count && status; i++)
			if (workers[i].pid == pid)
				report_failure(&workers[i], status, program);
		if (status)
			return false;
	}
	return true;
}

static void add_up(const struct totals *part)
{
	totals.seeds += part->seeds;
	totals.hash += part->hash;
	totals.packets += part->packets;
	totals.placements += part->placements;
	totals.retractions += part->retractions;
	totals.second_engines += part->second_engines;
	totals.wakeups += part->wakeups;
	totals.silent_arms += part->silent_arms;
	totals.overtaken_reads += part->overtaken_reads;
	totals.overtaken_writes += part->overtaken_writes;
	totals.receives += part->receives;
	totals.xrc_receives += part->xrc_receives;
	totals.xrc_flushes += part->xrc_flushes;
	totals.failures += part->failures;
	totals.flushes += part->flushes;
	for (size_t i = 0; i < ARRAY_SIZE(totals.successes); i++)
		totals.successes[i] += part->successes[i];
	for (size_t i = 0; i < ARRAY_SIZE(totals.firings); i++)
		totals.firings[i] += part->firings[i];
}

/* Returns whether it ever happened. */
static bool print_total(const char *name, uint64_t count)
{
	printf("%-24s %12" PRIu64 "\n", name, count);
	return count > 0;
}

/* Returns whether all that the simulator can do has been done. */
static bool print_totals(void)
{
	static const char *const opcodes[ARRAY_SIZE(totals.successes)] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE with immediate",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND with immediate",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare and swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch and add",
		[IBV_WR_LOCAL_INV] = "local invalidate",
		[IBV_WR_BIND_MW] = "bind",
		[IBV_WR_SEND_WITH_INV] = "SEND with invalidate",
		[IBV_WR_FLUSH] = "FLUSH",
		[IBV_WR_ATOMIC_WRITE] = "ATOMIC WRITE",
	};
	bool is_covered = print_total("seeds", totals.seeds);

	is_covered &= print_total("packets", totals.packets);
	is_covered &= print_total("direct placements", totals.placements);
	is_covered &= print_total("retractions", totals.retractions);
	is_covered &= print_total("second engines", totals.second_engines);
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		if (opcodes[i])
			is_covered &= print_total(opcodes[i], totals.successes[i]);
	is_covered &= print_total("receives", totals.receives);
	is_covered &= print_total("XRC receives", totals.xrc_receives);
	is_covered &= print_total("flushed XRC receives", totals.xrc_flushes);
	is_covered &= print_total("failed WRs", totals.failures);
	is_covered &= print_total("flushed WRs", totals.flushes);
	is_covered &= print_total("sleepers woken", totals.wakeups);
	is_covered &= print_total("arms with no event", totals.silent_arms);
	is_covered &= print_total("overtaken READs", totals.overtaken_reads);
	is_covered &= print_total("overtaken WRITEs", totals.overtaken_writes);
	for (enum fault_kind kind = 0; kind < FAULT_KIND_COUNT; kind++)
		if (rules_include(kind))
			is_covered &= print_total(fault_kinds[kind].name, totals.firings[kind]);
	printf("trace hash %016" PRIx64 "\n", totals.hash);
	return is_covered;
}

int main(int argc, char **argv)
{
	if (!parse_options(argc, argv)) {
		(void)fputs(usage, stderr);
		return 2;
	}
	if (!run_workers(argv[0]))
		return 1;
	for (uint64_t i = 0; i < job_count; i++)
		add_up(&workers[i].totals);
	if (print_totals() || !requires_coverage)
		return 0;
	(void)fputs("Something above never happened, so these seeds prove too little\n", stderr);
	return 1;
}
