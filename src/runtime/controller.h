/* The thread that serves this process's end of the control channel. It sleeps until it is asked. */
#pragma once

#include "control/channel.h"

/* `serve` answers on the connection, and does not close it. Returns 0 or an errno. */
int controller_start(const char *stats_path,
                     void (*serve)(int connection, const struct control_request *request));

/* In a forked child, which has the socket but not the thread. */
void controller_disown(void);
/* Serves that socket again, once the parent has ended. Returns 0 or an errno. */
int controller_take_over(void);
