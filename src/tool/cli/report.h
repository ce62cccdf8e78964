/* The file that --report asks for. */
#pragma once

#include <stdio.h>

#include "tool/common/child.h"
#include "tool/common/snapshot.h"
#include "tool/vm/verdict.h"

struct report {
	FILE *file; /* NULL if none was asked for */
	char path[PATH_MAX];
};

/* From `verify`, there is no command and no outcome. */
struct report_facts {
	const struct settings *settings;
	const struct snapshot *snapshot;
	char **command;
	const struct child_outcome *outcome;
	const struct verdict *verdict; /* NULL unless a guest ran */
	bool has_passed;
};

/*
 * Opens and truncates the file, unless `pattern` is NULL. Both functions return 0, or log the error
 * and return an errno.
 */
int report_open(struct report *report, const char *pattern);
/* Writes the report, unless `facts` is NULL, and closes the file. */
int report_close(struct report *report, const struct report_facts *facts);
