/* Warns about programs that ignore LD_PRELOAD: static ones, and ones that gain privileges. */
#pragma once

/* Logs a warning if `command`, as execvp() would find it, is such a program. */
void warn_if_not_preloadable(const char *command);
