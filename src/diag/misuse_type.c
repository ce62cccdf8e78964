/* The table of misuse types. */
#include "diag/misuse_type.h"

#include <string.h>

const struct misuse_type_info misuse_types[MISUSE_TYPE_COUNT] = {
#define X(constant, name, can_fail) [constant] = { name, can_fail },
	MISUSE_TYPES(X)
#undef X
};

const struct misuse_type_info *misuse_type_named(const char *name)
{
	for (unsigned type = 0; type < MISUSE_TYPE_COUNT; type++)
		if (strcmp(misuse_types[type].name, name) == 0)
			return &misuse_types[type];
	return NULL;
}
