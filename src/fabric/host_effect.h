/* What a fault with scope=host does to every process on the fabric. */
#pragma once

/* These numbers are stored in the fabric's files, so a new effect takes a new number. */
enum host_effect {
	HOST_DEVICE_FATAL = 0,
	HOST_PORT_DOWN = 1,
	HOST_GID_CHANGE = 2,
	HOST_DEVICE_REMOVE = 3,
	HOST_GSI_LOST = 4,
	HOST_EFFECT_COUNT,
};
