/* --explain: a thread that reads the process's own account, and says why it is stuck. */
#pragma once

/* Once in each process, after its account is started. It ends when the process exits. */
void watchdog_start(void);
