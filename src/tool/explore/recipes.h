/* The faults that explore tries, and at which call sites. A new kind of trial is a row in
 * recipes.c. */
#pragma once

#include "fault/rule.h"
#include "tool/explore/outcome.h"

/* What a recipe needs of the test. */
enum recipe_need {
	NEEDS_PEER = 1 << 0,
	NEEDS_CM = 1 << 1,
	NEEDS_KINDS_OPTION = 1 << 2, /* by --kinds */
	NEEDS_ONLY_RC = 1 << 3,      /* the other transports do not repair a loss */
	NEEDS_RECOVERY = 1 << 4,     /* --must-recover */
};

enum recipe_trait {
	TRAIT_REPEATS = 1 << 0,   /* it fires at several uses in a row */
	TRAIT_FIRST_USE = 1 << 1, /* its rule counts only some uses, so only the first is certain */
	TRAIT_HOLDS_COMPLETIONS = 1 << 2, /* further rules delay completions until its pause */
	TRAIT_SLOW = 1 << 3,              /* a run takes long, so each call site gets one */
	TRAIT_OUTLASTS = 1 << 4,          /* it holds for half of the timeout, and then heals */
};

struct recipe {
	enum fault_kind kind;
	const char *keys;       /* those that come before `verb` in a rule's canonical text */
	unsigned sites;         /* enum site_class */
	unsigned needs;         /* enum recipe_need */
	unsigned traits;        /* enum recipe_trait */
	const char *later_keys; /* those that come straight after `site`, or NULL */
	unsigned for_ms;        /* 0 for no `for=` */
};

/* Those likeliest to find a bug come first. */
extern const struct recipe recipes[];
extern const unsigned recipe_count;

bool recipes_have_kind(enum fault_kind kind);

bool recipe_fits(const struct recipe *recipe, const struct call_site *site);
bool recipe_fails_control_verb(const struct recipe *recipe, const struct call_site *site);

/* Whether the fault ends by itself with nothing broken. It then leads to no second fault. */
bool recipe_heals(const struct recipe *recipe);

/*
 * The rules that fire at that use of the call site, counted from 0, with semicolons between them.
 * They are in the arena. `long_ns` is for TRAIT_OUTLASTS.
 */
const char *recipe_rules(const struct recipe *recipe, const struct call_site *site, uint64_t use,
                         uint64_t long_ns);

/* The name of its verb, or of a guest's place. */
const char *call_site_verb(const struct call_site *site);
