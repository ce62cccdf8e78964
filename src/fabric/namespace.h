/*
 * A fabric's folder is named after the inode of a network namespace, and the kernel gives that
 * number to a later namespace too. The folder therefore records the namespace's cookie, which is
 * never used twice.
 */
#pragma once

/* The inode of the calling thread's network namespace, or 0. */
unsigned long namespace_inode(void);

/* Empties the folder if an earlier namespace left it, and marks it ours. Returns 0 or an errno. */
int namespace_claim_folder(const char *folder);
