/*
 * The control channel: a Unix socket beside each process's stats file. Each connection carries one
 * request. A process answers twice: when it has taken the request, and when that has had its
 * effect. The effect may be that the process dies, and then there is no second answer.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	CONTROL_TIMEOUT_S = 5,
	CONTROL_TEXT_SIZE = 2048,
};

/* These numbers pass between processes, so a new operation takes a new number. */
enum control_op {
	CONTROL_INJECT = 0,              /* `text` is a rule */
	CONTROL_HOST_FAULTS_CHANGED = 1, /* the faults with scope=host have changed */
	/* For these three, `text` is the name of the rules to heal, or empty for all rules. */
	CONTROL_HEAL = 2,
	CONTROL_HEAL_PROCESS = 3, /* only rules without scope=host */
	CONTROL_HEAL_HOST = 4,    /* only rules with scope=host */
	CONTROL_FROM_CHILD = 5,   /* `text` is binary, about an object that a forked child shares */
	CONTROL_OP_COUNT,
};

struct control_request {
	uint32_t magic;
	uint32_t op;
	char text[CONTROL_TEXT_SIZE];
};

struct control_reply {
	uint32_t magic;
	bool is_final;
	bool serves_guest;
	int32_t error;
	uint32_t matched; /* rules */
	uint64_t seed;
};

struct control_outcome {
	unsigned asked;  /* processes */
	unsigned guests; /* those of them that serve a guest */
	unsigned matched;
	unsigned failed;
	uint64_t seed; /* of the last that matched */
};

/* Makes the socket beside this process's stats file. Returns 0 or an errno. */
int control_listen(const char *stats_path, int *listener);

/* Reads a request. Returns false if it is not one, or if its sender has given up waiting. */
bool control_receive(int connection, struct control_request *request);
void control_answer(int connection, struct control_reply reply);

/*
 * Asks every other process on the fabric, or with an `ancestor` only that one and its descendants,
 * and waits for each. Says why for each that fails.
 */
struct control_outcome control_ask_all(const char *folder, pid_t ancestor, enum control_op op,
                                       const char *text);

/* Sends one process CONTROL_FROM_CHILD. Returns its answer, ETIMEDOUT, or 0 if it has ended. */
int control_ask_parent(const char *stats_path, const void *message, size_t size);

/* Sends every other process CONTROL_HOST_FAULTS_CHANGED, and never blocks. */
void control_announce_host_faults(const char *folder);
