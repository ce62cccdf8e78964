/* Appends to a list that is kept in one string. */
#include "tool/common/joined.h"

#include <stdlib.h>
#include <string.h>

#include "tool/common/memory.h"

void joined_append(char **list, char separator, const char *item)
{
	size_t used = *list ? strlen(*list) + 1 : 0;
	size_t size = strlen(item) + 1;
	char *longer = memory_or_exit(realloc(*list, used + size));

	if (used)
		longer[used - 1] = separator;
	memcpy(longer + used, item, size);
	*list = longer;
}
