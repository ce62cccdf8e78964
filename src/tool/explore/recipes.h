/* The faults that explore tries, and at which call sites. A new kind of trial is a row in
 * recipes.c. */
#pragma once

#include "fault/rule.h"
#include "tool/explore/outcome.h"

/* What a recipe needs of the test. */
enum recipe_need {
	NEEDS_PEER = 1 << 0,
	NEEDS_CM = 1 << 1,
	NEEDS_NAMING = 1 << 2, /* by --kinds */
};

struct recipe {
	enum fault_kind kind;
	const char *keys; /* those that come before `verb` in a rule's canonical text */
	unsigned sites;   /* enum site_class */
	unsigned needs;   /* enum recipe_need */
};

/* Those likeliest to find a bug come first. */
extern const struct recipe recipes[];
extern const unsigned recipe_count;

bool recipes_have_kind(enum fault_kind kind);

bool recipe_fits(const struct recipe *recipe, const struct call_site *site);
bool recipe_fails_control_verb(const struct recipe *recipe, const struct call_site *site);

/* The rule that fires at that use of the call site, counted from 0. It is in the arena. */
const char *recipe_rule(const struct recipe *recipe, const struct call_site *site, uint64_t use);

const char *call_site_verb(const struct call_site *site);
