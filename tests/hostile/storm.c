/*
 * 32 processes exchange checked data, all to all, while random ones are killed, stopped or faulted,
 * and replaced. The first few are never killed, so that what they leak would add up.
 * Usage: shadownic run --fabric FOLDER -- storm SECONDS [SEED]
 */
#include <err.h>
#include <ftw.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "storm.h"

enum {
	BLOW_GAP_US = 200000,
	DISRUPTIONS_PER_BROADCAST = 10,
};

/* The last one ends the worker. */
static const char *const rules[] = {
	"qp-fatal,name=blow",
	"cq-error,name=blow",
	"cqe-error,status=remote-access,name=blow",
	"cqe-error,status=retry-exceeded,delivered=all,name=blow",
	"cqe-garbage,name=blow",
	"cqe-duplicate,name=blow",
	"port-down,for=100ms,name=blow",
	"partition,for=100ms,name=blow",
	"drop,rate=5%,for=100ms,name=blow",
	"duplicate,rate=5%,for=100ms,name=blow",
	"qp-stall,for=100ms,name=blow",
	"device-fatal,name=blow",
};

static struct board *board;
static struct worker {
	pid_t pid;
	uint64_t checked;
	double checked_at;
} workers[WORKERS];

struct usage {
	double private_kib, mapped_mib, descriptors, folder_kib;
};

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void start_worker(int index)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (pid == 0)
		exit(work(board, index));
	workers[index].pid = pid;
}

/* A worker that has only just started, or is just ending, cannot take an injected fault. */
static void command(const char *verb, const char *operand, pid_t worker)
{
	char pid[16];
	int status;

	(void)snprintf(pid, sizeof(pid), "%d", worker);

	pid_t child = fork();

	if (child == 0) {
		close(STDOUT_FILENO);
		close(STDERR_FILENO);
		(void)!fopen("/dev/null", "w");
		_exit(execlp("shadownic", "shadownic", verb, operand, "--pid", pid, NULL) ? 127
		                                                                          : 0);
	}
	if (waitpid(child, &status, 0) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) > 1)
		errx(1, "shadownic %s %s has the wait status %#x", verb, operand, status);
}

static void disrupt_one_worker(void)
{
	int index = (int)(random() % WORKERS);
	pid_t pid = workers[index].pid;
	long choice = random() % 3;
	size_t kinds = sizeof(rules) / sizeof(*rules) - (index < LONG_LIVED);

	if (choice == 0 && index >= LONG_LIVED) {
		kill(pid, SIGKILL);
		waitpid(pid, NULL, 0);
		start_worker(index);
	}
	if (choice == 1)
		kill(pid, SIGSTOP);
	if (choice == 2)
		command("inject", rules[random() % kinds], pid);
	usleep(BLOW_GAP_US);
	if (choice == 1)
		kill(pid, SIGCONT);
	if (choice == 2)
		command("heal", "blow", pid);
}

static void look_after(int index)
{
	struct worker *worker = &workers[index];
	int status;

	if (waitpid(worker->pid, &status, WNOHANG) == worker->pid) {
		if (status || index < LONG_LIVED)
			errx(1, "worker %d has ended with the wait status %#x", index, status);
		start_worker(index);
	}
	if (board->checked[index] != worker->checked || !worker->checked_at)
		*worker = (struct worker){ worker->pid, board->checked[index], seconds() };
	if (seconds() > worker->checked_at + TIMEOUT_S)
		errx(1, "worker %d (pid %d) hangs", index, worker->pid);
}

static void broadcast(void)
{
	int status = -1;
	pid_t pid = fork();

	if (pid == 0)
		_exit(send_to_leavers());
	if (pid < 0 || waitpid(pid, &status, 0) < 0 || status)
		errx(1, "the sender to receivers that leave has the wait status %#x", status);
}

static double files, file_kib;

static int add_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	files++;
	file_kib += (double)status->st_blocks / 2;
	return 0;
}

static void measure_folder(const char *path)
{
	files = file_kib = 0;
	if (!path || nftw(path, add_file, 8, FTW_PHYS | FTW_MOUNT))
		files = 0;
}

/*
 * How much of a shared ring is resident follows the load, and would hide a leak. So rings count
 * only toward the address space, which grows if one is never unmapped.
 */
static void add_usage(struct usage *sum)
{
	for (int index = 0; index < LONG_LIVED; index++) {
		char text[128];

		(void)snprintf(text, sizeof(text), "/proc/%d/statm", workers[index].pid);

		FILE *pages = fopen(text, "re");

		if (!pages || !fgets(text, sizeof(text), pages) || fclose(pages))
			err(1, "statm");

		char *next;
		double page_kib = getpagesize() / 1024.0;
		double mapped = strtod(text, &next);
		double resident = strtod(next, &next);
		double shared = strtod(next, NULL);

		sum->private_kib += (resident - shared) * page_kib / LONG_LIVED;
		sum->mapped_mib += mapped * page_kib / 1024 / LONG_LIVED;
		(void)snprintf(text, sizeof(text), "/proc/%d/fd", workers[index].pid);
		measure_folder(text);
		sum->descriptors += (files - 1) / LONG_LIVED;
	}
	measure_folder(getenv("SHADOWNIC_FABRIC"));
	sum->folder_kib += file_kib;
}

/* Returns the mean of what was in use meanwhile. */
static struct usage rage_for(double duration)
{
	struct usage sum = { 0 };
	int disruptions = 0;

	for (double end = seconds() + duration; disruptions == 0 || seconds() < end;
	     disruptions++) {
		disrupt_one_worker();
		if (disruptions % DISRUPTIONS_PER_BROADCAST == 0)
			broadcast();
		for (int index = 0; index < WORKERS; index++)
			look_after(index);
		add_usage(&sum);
	}
	sum = (struct usage){ sum.private_kib / disruptions, sum.mapped_mib / disruptions,
		              sum.descriptors / disruptions, sum.folder_kib / disruptions };
	printf("%d disruptions; a long-lived worker has %.0f KiB of private memory, "
	       "%.0f MiB mapped and %.1f descriptors; the fabric has %.0f KiB\n",
	       disruptions, sum.private_kib, sum.mapped_mib, sum.descriptors, sum.folder_kib);
	(void)fflush(stdout);
	return sum;
}

int main(int argc, char **argv)
{
	double duration = argc > 1 ? strtod(argv[1], NULL) : 10;
	struct usage quarters[4];
	uint64_t checked = 0;
	int status;

	srandom(argc > 2 ? strtoul(argv[2], NULL, 10) : 1);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	             0);
	for (int index = 0; index < WORKERS; index++)
		start_worker(index);
	for (int i = 0; i < 4; i++)
		quarters[i] = rage_for(duration / 4);
	board->is_over = true;
	alarm(TIMEOUT_S);
	for (int index = 0; index < WORKERS; index++) {
		if (waitpid(workers[index].pid, &status, 0) < 0 || status)
			errx(1, "worker %d has ended with the wait status %#x", index, status);
		checked += board->checked[index];
	}
	printf("%ju transfers checked, %ju WRs failed or flushed\n", (uintmax_t)checked,
	       (uintmax_t)board->failed);
	printf("%ju regions released and %ju deregistered under traffic\n",
	       (uintmax_t)board->released, (uintmax_t)board->deregistered);
	if (checked == 0 || board->failed == 0 || board->released == 0 || board->deregistered == 0)
		errx(1, "the storm has tested nothing");
	/* Tables take a minute or two to be touched all over. */
	if (duration >= 600 && (quarters[3].private_kib > 1.1 * quarters[1].private_kib ||
	                        quarters[3].mapped_mib > 1.1 * quarters[1].mapped_mib ||
	                        quarters[3].descriptors > quarters[1].descriptors + 2 ||
	                        quarters[3].folder_kib > 1.1 * quarters[1].folder_kib))
		errx(1, "something grows");
	return 0;
}
