/* For --explain: a thread that reads the process's own stats, and says why the process is stuck. */
#pragma once

/* Call this once in each process, after stats_start(). The thread ends when the process exits. */
void watchdog_start(void);
