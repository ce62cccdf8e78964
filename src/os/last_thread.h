/*
 * A process exits with 0 when its last thread calls pthread_exit(), and the library's threads must
 * not prevent that. So once the main thread has ended, we start a thread that waits for the
 * program's last one to end.
 */
#pragma once

/* Each of our threads calls these on itself, first and last. */
void last_thread_note_start(void);
void last_thread_note_end(void *unused);

/* Starts the watch, if the main thread has left and there are threads of ours. */
void last_thread_watch(void);
