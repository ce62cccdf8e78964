/* The command line of an exploration whose CMD is `shadownic vm`. */
#pragma once

#include "tool/explore/config.h"

/*
 * Sets `config->guest` if the command is `shadownic vm`. Returns 0, or an errno after naming an
 * option that is bad or cannot apply to a guest.
 */
int guest_read_command(struct config *config);
void guest_free_command(struct config *config);

/*
 * The user's words, with the `options` and a --fault for each rule after the user's options, which
 * they thus override. Both may be NULL. `options` and the result are ended by NULL.
 */
const char **guest_command(const struct config *config, const char *const *options,
                           const char *rules);

/* Visits the kernel's image, its modules for RDMA and the adapter, and the files of each --root. */
void guest_visit_files(const struct config *config, void (*visit)(const char *path, void *context),
                       void *context);
