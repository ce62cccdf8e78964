/*
 * Checks the results of allreduce, alltoall, put, get and accumulate, at sizes from 1 byte up.
 * Usage: mpirun collectives MOST_BYTES
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int rank;
static int ranks;
static uint8_t *ours;
static uint8_t *theirs;

/* It differs from page to page, so that a misplaced piece shows. */
static uint8_t pattern(int from, int to, size_t index)
{
	return (uint8_t)(from * 31 + to * 7 + index + (index >> 12));
}

static void fill(uint8_t *bytes, size_t size, int from, int to)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = pattern(from, to, i);
}

static void require(int condition, const char *what, size_t size)
{
	if (condition)
		return;
	(void)fprintf(stderr, "rank %d: %s of %zu bytes is wrong\n", rank, what, size);
	MPI_Abort(MPI_COMM_WORLD, 3);
	abort();
}

static void expect(const uint8_t *bytes, size_t size, int from, int to, const char *what)
{
	for (size_t i = 0; i < size; i++)
		require(bytes[i] == pattern(from, to, i), what, size);
}

static void check_allreduce(size_t size)
{
	fill(ours, size, rank, 0);
	MPI_Allreduce(ours, theirs, (int)size, MPI_UINT8_T, MPI_BXOR, MPI_COMM_WORLD);
	for (int from = 1; from < ranks; from++)
		for (size_t i = 0; i < size; i++)
			theirs[i] ^= pattern(from, 0, i);
	expect(theirs, size, 0, 0, "an allreduce");
}

static void check_alltoall(size_t size)
{
	for (int to = 0; to < ranks; to++)
		fill(ours + to * size, size, rank, to);
	MPI_Alltoall(ours, (int)size, MPI_BYTE, theirs, (int)size, MPI_BYTE, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect(theirs + from * size, size, from, rank, "an alltoall");
}

/* New buffers get old addresses, so a registration cache that missed a free() would show. */
static void check_new_buffers(size_t size)
{
	for (int round = 0; round < 6; round++) {
		uint8_t *out = malloc(size);
		uint8_t *in = malloc(size);
		int left = (rank + ranks - 1) % ranks;

		require(out && in, "an allocation", size);
		fill(out, size, rank, round);
		MPI_Sendrecv(out, (int)size, MPI_BYTE, (rank + 1) % ranks, 0, in, (int)size,
		             MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		expect(in, size, left, round, "a message in a new buffer");
		free(in);
		free(out);
	}
}

/* Each puts to its right, and gets from its left what was put there. */
static void check_put_and_get(MPI_Win window, const uint8_t *exposed, size_t size)
{
	int left = (rank + ranks - 1) % ranks;
	int right = (rank + 1) % ranks;

	fill(ours, size, rank, (int)size);
	MPI_Win_fence(0, window);
	MPI_Put(ours, (int)size, MPI_BYTE, right, 0, (int)size, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	expect(exposed, size, left, (int)size, "a put");
	MPI_Get(theirs, (int)size, MPI_BYTE, left, 0, (int)size, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	expect(theirs, size, (left + ranks - 1) % ranks, (int)size, "a get");
}

static void check_accumulate(MPI_Win window, uint64_t *exposed)
{
	uint64_t bit = UINT64_C(1) << rank;

	*exposed = 0;
	MPI_Win_fence(0, window);
	MPI_Accumulate(&bit, 1, MPI_UINT64_T, 0, 0, 1, MPI_UINT64_T, MPI_SUM, window);
	MPI_Win_fence(0, window);
	require(rank > 0 || *exposed == (UINT64_C(1) << ranks) - 1, "an accumulate", sizeof(bit));
}

int main(int argc, char **argv)
{
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	size_t most = argc > 1 ? strtoul(argv[1], NULL, 10) : 1;
	void *exposed = calloc(1, most + sizeof(uint64_t));

	ours = calloc(ranks, most);
	theirs = calloc(ranks, most);
	require(exposed && ours && theirs, "an allocation", most);
	MPI_Win_create(exposed, (MPI_Aint)(most + sizeof(uint64_t)), 1, MPI_INFO_NULL,
	               MPI_COMM_WORLD, &window);
	for (size_t size = 1; size <= most; size *= 4) {
		check_allreduce(size);
		check_alltoall(size);
		check_new_buffers(size);
		check_put_and_get(window, exposed, size);
	}
	check_accumulate(window, exposed);
	MPI_Win_free(&window);
	MPI_Finalize();
	if (rank == 0)
		printf("%d ranks agree up to %zu bytes\n", ranks, most);
	free(exposed);
	return 0;
}
