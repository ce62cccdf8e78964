/* Helpers that libibverbs exports for librdmacm and old providers, but declares in no header. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/sa.h>
#include <limits.h>
#include <rdma/ib_user_sa.h>
#include <stdio.h>
#include <unistd.h>

#include "os/streams.h"
#include "util/base.h"

/* Exports a function, and supplies the prototype that no header has. */
#define DEFINE(declaration) \
	EXPORT declaration; \
	EXPORT declaration

/* The kernel's structures use the same field names, but different types and offsets. */
#define COPY(field) to->field = (__typeof__(to->field))from->field;
#define COPY_CAPACITY(field) to->cap.field = from->field;
#define COPY_GID(field) memcpy(&to->field, &from->field, sizeof(to->field));

/* clang-format off */
#define ADDRESS_FIELDS(F) \
	F(port_num) F(is_global) F(dlid) F(src_path_bits) F(sl) F(static_rate) \
	F(grh.sgid_index) F(grh.traffic_class) F(grh.flow_label) F(grh.hop_limit)
#define QP_FIELDS(F) \
	F(cur_qp_state) F(qp_access_flags) F(qkey) F(dest_qp_num) F(sq_psn) F(rq_psn) \
	F(port_num) F(pkey_index) F(path_mtu) F(timeout) F(retry_cnt) F(rnr_retry) F(min_rnr_timer) \
	F(max_rd_atomic) F(max_dest_rd_atomic) F(sq_draining) F(en_sqd_async_notify) \
	F(path_mig_state) F(alt_port_num) F(alt_pkey_index) F(alt_timeout)
#define CAPACITY_FIELDS(F) \
	F(max_send_wr) F(max_send_sge) F(max_inline_data) F(max_recv_wr) F(max_recv_sge)
#define PATH_FIELDS(F) \
	F(slid) F(dlid) F(pkey) F(sl) F(traffic_class) F(flow_label) F(hop_limit) \
	F(mtu) F(mtu_selector) F(rate) F(rate_selector) F(packet_life_time) \
	F(packet_life_time_selector) F(raw_traffic) F(reversible) F(numb_path) F(preference)

DEFINE(void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to,
                                       const struct ib_uverbs_ah_attr *from))
{
	ADDRESS_FIELDS(COPY)
	COPY_GID(grh.dgid)
}

/* As in libibverbs, `qp_state` is left as it was. */
DEFINE(void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to,
                                       const struct ib_uverbs_qp_attr *from))
{
	QP_FIELDS(COPY)
	CAPACITY_FIELDS(COPY_CAPACITY)
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
}

DEFINE(void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to,
                                        const struct ib_user_path_rec *from))
{
	PATH_FIELDS(COPY)
	COPY_GID(sgid)
	COPY_GID(dgid)
}

DEFINE(void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to,
                                      const struct ibv_sa_path_rec *from))
{
	PATH_FIELDS(COPY)
	COPY_GID(sgid)
	COPY_GID(dgid)
} /* clang-format on */

/* Returns the length of the text, less its last newline, or -1 if there is no room to end it. */
DEFINE(int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size))
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", folder, file) >= PATH_MAX) {
		errno = ENAMETOOLONG;
		return -1;
	}

	int fd = FD_AVOIDING_STDIO(open(path, O_RDONLY | O_CLOEXEC));
	ssize_t length = fd < 0 ? -1 : read(fd, text, size);

	if (fd >= 0)
		close(fd);
	if (length <= 0)
		return (int)length;
	length -= text[length - 1] == '\n';
	if ((size_t)length == size)
		return -1;
	text[length] = '\0';
	return (int)length;
}

/* This function does nothing in libibverbs either. */
DEFINE(void ibv_register_driver(const char *name, void *initialize))
{
}
