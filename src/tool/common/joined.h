/* Lists that are kept in one string with a separator, as in an environment variable. */
#pragma once

/* Appends `item` to `*list`, which is NULL or allocated. Exits if memory runs out. */
void joined_append(char **list, char separator, const char *item);
