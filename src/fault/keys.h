/* The keys of a rule: how each value is read, printed and described. */
#pragma once

#include <stdio.h>

#include "fault/words.h"

/* In the order in which a rule's canonical text has them. */
enum fault_key_id {
	KEY_STATUS,
	KEY_VENDOR,
	KEY_DELIVERED,
	KEY_EVENT,
	KEY_BY,
	KEY_WHEN,
	KEY_FLUSH,
	KEY_REINDEX,
	KEY_UPDATES,
	KEY_VERB,
	KEY_COMMAND,
	KEY_STATE,
	KEY_SITE,
	KEY_ERRNO,
	KEY_ACCEPTED,
	KEY_OP,
	KEY_DIR,
	KEY_AT,
	KEY_AFTER,
	KEY_EVERY,
	KEY_RATE,
	KEY_TIMES,
	KEY_FOR,
	KEY_STAGE,
	KEY_EXE,
	KEY_ARGV,
	KEY_RANK,
	KEY_DEV,
	KEY_PORT,
	KEY_QP,
	KEY_NTH_QP,
	KEY_PEER,
	KEY_SCOPE,
	KEY_NAME,
	KEY_OPTIONAL,
	KEY_COUNT,
};

#define KEY_BIT(id) (UINT64_C(1) << (id))

/* A value of any key. */
struct fault_value {
	uint64_t number; /* a count, nanoseconds, or the index of a word */
	const char *text;
	struct gid address;
};

struct fault_value_type;

struct fault_key {
	const char *name;
	const struct fault_value_type *type;
	const char *example;
	const char *meaning;
};

extern const struct fault_key fault_keys[KEY_COUNT];

/* `text` is NULL if the key stands alone; the value may point into it. Returns 0 or EINVAL. */
int fault_key_parse(const struct fault_key *key, char *text, struct fault_value *value,
                    struct parse_error *why);

/* In a form that parses to the same value. */
void fault_key_print(const struct fault_key *key, const struct fault_value *value, FILE *out);
