/* File locks that cannot block for ever. */
#pragma once

/*
 * flock(), but it waits for 5 s at most, since the holder may be stopped. Returns 0, or -1 and
 * sets errno, to ETIMEDOUT in that case.
 */
int file_lock(int fd, int operation);
