/* What the storm's supervisor and its workers share, in a mapping from before they fork. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
	WORKERS = 32,
	LONG_LIVED = 4, /* the first workers, which are never killed */
	TIMEOUT_S = 60,
};

/* One end of a connection, as its worker last made it. `epoch` is stored last. */
struct offer {
	_Atomic uint32_t qpn, rkey;
	_Atomic uint64_t address;
	_Atomic uint32_t epoch;
};

struct board {
	/* By the lower index and then the higher. Either worker raises it to begin anew. */
	_Atomic uint32_t epochs[WORKERS][WORKERS];
	struct offer offers[WORKERS][WORKERS];   /* by the maker and then its peer */
	_Atomic uint64_t checked[WORKERS];       /* messages and READs */
	_Atomic uint64_t failed;                 /* WRs that ended in an error or a flush */
	_Atomic uint64_t released, deregistered; /* regions, under traffic */
	atomic_bool is_over;
};

double seconds(void);

/* Returns an exit status: 0 when the storm is over or its device has died. */
int work(struct board *board, int index);

/* Returns an exit status. */
int send_to_leavers(void);
