/* This process's fault rules: those it was started with, and those injected since. */
#pragma once

#include "fault/faults.h"

/*
 * Loads the rules that are meant for this process on first use, and anew in a forked child. It
 * makes no thread and keeps no descriptor. Returns NULL, after saying why once, if they are
 * invalid.
 */
struct faults *process_faults(void);
/* Makes this process take the rules for a guest, and no others. Call it before all else here. */
void process_serve_guest(void);
/* The errno that says why process_faults() returned NULL. */
int process_faults_error(void);

/*
 * Called before each open of a device, with none of our locks held. The first call starts the clock
 * of `at=`, applies the faults that hold for the whole host, and makes the process reachable for
 * `inject`, `heal` and `status`. Returns 0, or an errno after saying why.
 */
int process_faults_start(void);

/* These three are what <shadownic.h> describes. No lock of ours may be held. */
int process_inject(const char *text);
int process_heal(const char *name);
bool process_has_fired(const char *name);

/* Starts nothing, so it serves a process that has yet to open a device. */
bool process_device_is_removed(const struct device_spec *spec);

/* The control thread gives `serve` each message from a forked child, and returns its errno. */
void process_serve_children(int (*serve)(const void *message));

/* The child's side. Returns that errno, ETIMEDOUT, or 0 if the parent has ended. */
int process_ask_parent(const char *stats_path, const void *message, size_t size);
