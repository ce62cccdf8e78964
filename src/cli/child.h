/* Runs a program so that, to whoever started us, we seem to be that program. */
#pragma once

/* Becomes the program. Returns only if that fails: an exit status, after saying why. */
int child_exec(char **arguments);

/*
 * Runs the program as a child that gets our signals and dies with us. Returns 0 and its wait
 * status, or an errno after saying why. Signals stay blocked, so that the caller can clean up.
 */
int child_supervise(char **arguments, int *wait_status);

/* Dies of the signal that killed the child, if one did. Otherwise returns its exit status. */
int child_end_alike(int wait_status);
