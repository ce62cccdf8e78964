/* Conversions between enum ibv_rate, Mb/s and multiples of 2.5 Gb/s. */
#include <infiniband/verbs.h>

#include "ib/rdma_abi.h"
#include "util/base.h"

enum {
	NONE = -1
};

/* The signalling rate of one lane, in kb/s. */
enum {
	SDR = 2500000,
	DDR = 5000000,
	QDR = 10000000,
	FDR = 14062500,
	EDR = 25781250,
	HDR = 53125000,
	NDR = 106250000,
};

struct rate {
	enum ibv_rate code;
	int lanes;
	int lane_kbps;
	/* Of 2.5 Gb/s, nominally. As in libibverbs, most FDR and EDR rates have NONE. */
	int multiple;
};

static const struct rate rates[] = {
	{ IBV_RATE_2_5_GBPS, 1, SDR, 1 },     { IBV_RATE_10_GBPS, 4, SDR, 4 },
	{ IBV_RATE_30_GBPS, 12, SDR, 12 },    { IBV_RATE_5_GBPS, 1, DDR, 2 },
	{ IBV_RATE_20_GBPS, 4, DDR, 8 },      { IBV_RATE_60_GBPS, 12, DDR, 24 },
	{ IBV_RATE_40_GBPS, 4, QDR, 16 },     { IBV_RATE_80_GBPS, 8, QDR, 32 },
	{ IBV_RATE_120_GBPS, 12, QDR, 48 },   { IBV_RATE_14_GBPS, 1, FDR, NONE },
	{ IBV_RATE_28_GBPS, 2, FDR, 11 },     { IBV_RATE_56_GBPS, 4, FDR, NONE },
	{ IBV_RATE_112_GBPS, 8, FDR, NONE },  { IBV_RATE_168_GBPS, 12, FDR, NONE },
	{ IBV_RATE_25_GBPS, 1, EDR, NONE },   { IBV_RATE_100_GBPS, 4, EDR, NONE },
	{ IBV_RATE_200_GBPS, 8, EDR, NONE },  { IBV_RATE_300_GBPS, 12, EDR, NONE },
	{ IBV_RATE_50_GBPS, 1, HDR, 20 },     { IBV_RATE_400_GBPS, 8, HDR, 160 },
	{ IBV_RATE_600_GBPS, 12, HDR, 240 },  { IBV_RATE_800_GBPS, 8, NDR, 320 },
	{ IBV_RATE_1200_GBPS, 12, NDR, 480 },
};

static int mbps_of(const struct rate *rate)
{
	return rate->lanes * rate->lane_kbps / 1000;
}

static const struct rate *find_rate(enum ibv_rate code)
{
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
		if (rates[i].code == code)
			return &rates[i];
	}
	return NULL;
}

EXPORT int ibv_rate_to_mult(enum ibv_rate rate)
{
	const struct rate *found = find_rate(rate);

	return found ? found->multiple : NONE;
}

EXPORT int ibv_rate_to_mbps(enum ibv_rate rate)
{
	const struct rate *found = find_rate(rate);

	return found ? mbps_of(found) : NONE;
}

EXPORT enum ibv_rate mult_to_ibv_rate(int mult)
{
	for (size_t i = 0; mult != NONE && i < ARRAY_SIZE(rates); i++) {
		if (rates[i].multiple == mult)
			return rates[i].code;
	}
	return IBV_RATE_MAX;
}

EXPORT enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
		if (mbps_of(&rates[i]) == mbps)
			return rates[i].code;
	}
	return IBV_RATE_MAX;
}
