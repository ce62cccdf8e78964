/* The kinds of fault together with their keys, for the parser and for help texts. */
#pragma once

#include "fault/keys.h"
#include "fault/kind.h"

/* The keys that a kind need not list. rule.c refuses a few of them for some kinds. */
#define KEYS_COMMON                                                                         \
	(KEY_BIT(KEY_VERB) | KEY_BIT(KEY_STATE) | KEY_BIT(KEY_SITE) | KEY_BIT(KEY_AT) |     \
	 KEY_BIT(KEY_AFTER) | KEY_BIT(KEY_EVERY) | KEY_BIT(KEY_RATE) | KEY_BIT(KEY_TIMES) | \
	 KEY_BIT(KEY_EXE) | KEY_BIT(KEY_ARGV) | KEY_BIT(KEY_RANK) | KEY_BIT(KEY_DEV) |      \
	 KEY_BIT(KEY_QP) | KEY_BIT(KEY_NTH_QP) | KEY_BIT(KEY_SCOPE) | KEY_BIT(KEY_NAME) |   \
	 KEY_BIT(KEY_PORT) | KEY_BIT(KEY_OPTIONAL) | KEY_BIT(KEY_COMMAND))
