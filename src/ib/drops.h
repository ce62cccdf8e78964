/* Why a packet from the network was dropped. */
#pragma once

enum drop {
	DROP_NONE,
	DROP_LENGTH,
	DROP_ICRC,
	DROP_OPCODE,
	DROP_PKEY,
	DROP_SOURCE, /* it is not from the peer of the QP that it names */
	DROP_NO_QP,  /* of that number and transport, in a state to receive */
	DROP_COUNT,
};

static inline const char *drop_name(enum drop drop)
{
	static const char *const names[DROP_COUNT] = {
		[DROP_LENGTH] = "bad_length", [DROP_ICRC] = "bad_icrc",
		[DROP_OPCODE] = "bad_opcode", [DROP_PKEY] = "bad_pkey",
		[DROP_SOURCE] = "bad_source", [DROP_NO_QP] = "no_qp",
	};

	return names[drop];
}
