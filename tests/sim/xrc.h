/* XRC connections that share a domain's SRQs, under random rules, resets and destroys. */
#pragma once

/* Runs in a new world, and destroys it. */
void run_xrc(void);
