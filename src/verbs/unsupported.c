/*
 * The verbs that we do not support. Each fails in the way that its manual page describes.
 *
 * They must still be exported: the real library's version would follow a private pointer in one of
 * our objects, and crash. The stubs declare no arguments, so this file does not include the real
 * headers.
 */
#include <errno.h>

#include "util/base.h"

#define REFUSE(type, name, result)  \
	EXPORT type name(void);     \
	EXPORT type name(void)      \
	{                           \
		errno = EOPNOTSUPP; \
		return result;      \
	}

#define RETURNS_ERRNO(name) REFUSE(int, name, EOPNOTSUPP)
#define RETURNS_MINUS_ONE(name) REFUSE(int, name, -1)
#define RETURNS_MINUS_ONE_LONG(name) REFUSE(long, name, -1)
#define RETURNS_NULL(name) REFUSE(void *, name, NULL)
#define RETURNS_NOTHING(name) REFUSE(void, name, )

/* Enhanced connection establishment. */
RETURNS_ERRNO(ibv_query_ece)
RETURNS_ERRNO(ibv_set_ece)

/* Ethernet addresses. */
RETURNS_ERRNO(ibv_resolve_eth_l2_from_gid)

/* Objects shared between processes. */
RETURNS_NULL(ibv_import_device)
RETURNS_NULL(ibv_import_dm)
RETURNS_NULL(ibv_import_mr)
RETURNS_NULL(ibv_import_pd)
RETURNS_NOTHING(ibv_unimport_dm)
RETURNS_NOTHING(ibv_unimport_mr)
RETURNS_NOTHING(ibv_unimport_pd)

/* DMA buffers and handles. */
RETURNS_NULL(ibv_alloc_dmah)
RETURNS_NULL(ibv_reg_dmabuf_mr)
RETURNS_ERRNO(ibv_dealloc_dmah)
RETURNS_MINUS_ONE(ibv_dm_export_dmabuf_fd)

/* Completion counters. */
RETURNS_NULL(ibv_create_comp_cntr)
RETURNS_ERRNO(_ibv_query_comp_cntr_caps)
RETURNS_ERRNO(ibv_destroy_comp_cntr)
RETURNS_ERRNO(ibv_inc_comp_cntr)
RETURNS_ERRNO(ibv_inc_err_comp_cntr)
RETURNS_ERRNO(ibv_qp_attach_comp_cntr)
RETURNS_ERRNO(ibv_read_comp_cntr)
RETURNS_ERRNO(ibv_read_err_comp_cntr)
RETURNS_ERRNO(ibv_set_comp_cntr)
RETURNS_ERRNO(ibv_set_err_comp_cntr)

/* rsockets. rpoll and rselect serve ordinary descriptors too: see rdmacm/rpoll.c. */
RETURNS_MINUS_ONE(raccept)
RETURNS_MINUS_ONE(rbind)
RETURNS_MINUS_ONE(rclose)
RETURNS_MINUS_ONE(rconnect)
RETURNS_MINUS_ONE(repoll_create)
RETURNS_MINUS_ONE(repoll_ctl)
RETURNS_MINUS_ONE(repoll_wait)
RETURNS_MINUS_ONE(rfcntl)
RETURNS_MINUS_ONE(rgetpeername)
RETURNS_MINUS_ONE(rgetsockname)
RETURNS_MINUS_ONE(rgetsockopt)
RETURNS_MINUS_ONE(riounmap)
RETURNS_MINUS_ONE(rlisten)
RETURNS_MINUS_ONE(rsetsockopt)
RETURNS_MINUS_ONE(rshutdown)
RETURNS_MINUS_ONE(rsocket)
RETURNS_MINUS_ONE_LONG(riomap)
RETURNS_MINUS_ONE_LONG(riowrite)
RETURNS_MINUS_ONE_LONG(rread)
RETURNS_MINUS_ONE_LONG(rreadv)
RETURNS_MINUS_ONE_LONG(rrecv)
RETURNS_MINUS_ONE_LONG(rrecvfrom)
RETURNS_MINUS_ONE_LONG(rrecvmsg)
RETURNS_MINUS_ONE_LONG(rsend)
RETURNS_MINUS_ONE_LONG(rsendmsg)
RETURNS_MINUS_ONE_LONG(rsendto)
RETURNS_MINUS_ONE_LONG(rwrite)
RETURNS_MINUS_ONE_LONG(rwritev)
