/* Lists in one string, as variables hold them. */
#pragma once

/* Appends `item` to `*list`, which is NULL or allocated. Out of memory, it ends the command. */
void joined_append(char **list, char separator, const char *item);
