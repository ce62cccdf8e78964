/* Opening and closing XRC domains. See xrc.h. */
#include <fcntl.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "os/fork.h"
#include "os/log.h"
#include "runtime/process.h"
#include "util/lock.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/xrc.h"

static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list domains = { &domains, &domains };

static struct xrc_domain *find_domain(const struct drv_device *device, const struct stat *status)
{
	list_for_each(node, &domains) {
		struct xrc_domain *domain = container_of(node, struct xrc_domain, link);

		if (domain->has_file && domain->drv.pd.device == device &&
		    xrc_file_is(&domain->file, status))
			return domain;
	}
	return NULL;
}

/* `file` is claimed, or is NULL for a domain that has none. */
static int create_domain(struct drv_device *device, const struct xrc_file *file,
                         struct xrc_domain **created)
{
	struct xrc_domain *domain = calloc(1, sizeof(*domain));
	int error = domain ? drv_xrcd_create(device, &domain->drv, process_engine_of_thread(device))
	                   : ENOMEM;

	if (error) {
		free(domain);
		return error;
	}
	domain->has_file = file;
	if (file)
		domain->file = *file;
	lock_init(&domain->lock);
	list_init(&domain->qps);
	list_init(&domain->link);
	list_append(&domains, &domain->link);
	*created = domain;
	return 0;
}

static int refuse_exclusive_open(void)
{
	return REFUSAL(EINVAL, "oflags has O_EXCL, and the file already has an XRC domain");
}

/* This is always logged, since the same program works on an adapter. */
static int refuse_sharing(const struct device_spec *spec)
{
	log_line(
		"another process has that file's XRC domain open on %s, and processes cannot share "
		"one; give each its own file or device",
		spec->name);
	return REFUSAL(EOPNOTSUPP, "another process has the file's XRC domain open");
}

/* The errnos are Linux's. */
static int open_by_file(struct drv_device *device, int fd, int flags, struct xrc_domain **domain)
{
	struct xrc_file file;
	struct stat status;

	if (fstat(fd, &status))
		return REFUSAL(EBADF, "fd is %d, which is neither open nor -1", fd);
	*domain = find_domain(device, &status);
	if (*domain)
		return flags & O_EXCL ? refuse_exclusive_open() : 0;

	int error = xrc_file_claim(&file, device->spec, fd, &status);

	if (error == EBUSY)
		return flags & O_EXCL ? refuse_exclusive_open() : refuse_sharing(device->spec);
	if (error)
		return error;
	error = flags & O_CREAT
	                ? create_domain(device, &file, domain)
	                : REFUSAL(EAGAIN, "the file has no XRC domain, and oflags lacks O_CREAT");
	if (error)
		xrc_file_release(&file);
	return error;
}

static int close_handle(void *object)
{
	struct sn_xrcd *xrcd = object;
	struct xrc_domain *domain = xrcd->domain;

	if (xrcd->users)
		return EBUSY;
	pthread_mutex_lock(&domains_lock);
	if (--domain->handle_count == 0) {
		list_remove(&domain->link);
		drv_xrcd_destroy(&domain->drv);
		if (domain->has_file)
			xrc_file_release(&domain->file);
		free(domain);
	}
	pthread_mutex_unlock(&domains_lock);
	return 0;
}

static const struct object_kind xrcd_kind = {
	.create_verb = VERB_OPEN_XRCD,
	.destroy_verb = VERB_CLOSE_XRCD,
	.size = sizeof(struct sn_xrcd),
	.destroy = close_handle,
};

struct ibv_xrcd *verbs_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
	if (init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
		return null_with_errno(EOPNOTSUPP);
	if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return null_with_errno(REFUSAL(
			EINVAL,
			"comp_mask needs IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS"));
	if (replace_inherited_context(&context))
		return NULL;

	struct drv_device *device = context_of(context)->device;
	struct sn_xrcd *xrcd = object_new(context, &xrcd_kind);

	if (!xrcd)
		return NULL;
	xrcd->ibv.context = context;
	pthread_mutex_lock(&domains_lock);

	int error = init->fd == -1 ? create_domain(device, NULL, &xrcd->domain)
	                           : open_by_file(device, init->fd, init->oflags, &xrcd->domain);

	if (!error)
		xrcd->domain->handle_count++;
	pthread_mutex_unlock(&domains_lock);
	return object_finish_create(&xrcd->object, error, &xrcd->ibv);
}

int verbs_close_xrcd(struct ibv_xrcd *xrcd)
{
	return object_destroy(&xrcd_of(xrcd)->object);
}

int xrcd_check(struct ibv_xrcd *xrcd, const struct ibv_context *context)
{
	if (!xrcd)
		return REFUSAL(EINVAL, "XRC needs an xrcd, and its bit in comp_mask");
	if (refuse_if_inherited(context_of(xrcd->context)))
		return EIO;
	if (xrcd->context != context)
		return REFUSAL(EINVAL, "the xrcd was opened in another context");
	return refuse_if_destroyed_by_child(&xrcd_of(xrcd)->object);
}

static void lock_domains(void)
{
	pthread_mutex_lock(&domains_lock);
}

static void unlock_domains(void)
{
	pthread_mutex_unlock(&domains_lock);
}

/* A child keeps the list. Its parent's domains are on other devices than any that it opens. */
__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_XRC_DOMAINS, (struct fork_handlers){ .before = lock_domains,
	                                                        .in_parent = unlock_domains,
	                                                        .in_child = unlock_domains });
}
