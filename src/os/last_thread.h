/*
 * A process exits with 0 when its last thread calls pthread_exit(), and threads of ours must not
 * prevent that. Once the main thread has left, one more of ours watches for the program's last.
 */
#pragma once

/* Each of our threads calls these on itself, first and last. */
void last_thread_note_start(void);
void last_thread_note_end(void *unused);

/* Starts the watch, if the main thread has left and there are threads of ours. */
void last_thread_watch(void);
