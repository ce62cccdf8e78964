/* Copies the roots, and checks that a libibverbs in them can drive the device. */
#include "tool/vm/root.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tool/common/memory.h"
#include "util/base.h"

/* Releases of rdma-core. */
enum {
	FIRST_WITH_RC = 53,
	FIRST_WITH_RIGHT_STATUSES = 61,
};

/* What the roots have of rdma-core. */
struct rdma_core {
	bool has_libibverbs;
	bool has_provider;
	unsigned long release; /* 0 if the provider's name does not say */
};

static const char *const folders[] = {
	"dev", "etc",     "proc",     "root",    "run",       "sys",
	"usr", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/lib/modules",
};

/* These are always links into /usr, so that a root may have either layout. */
static const char *const merged_folders[] = { "bin", "sbin", "lib", "lib64" };

static void add_standard_folders(struct cpio *cpio)
{
	char target[16];

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		cpio_add(cpio, folders[i], S_IFDIR | 0755, NULL, 0);
	cpio_add(cpio, "tmp", S_IFDIR | 01777, NULL, 0);
	for (size_t i = 0; i < ARRAY_SIZE(merged_folders); i++) {
		(void)snprintf(target, sizeof(target), "usr/%s", merged_folders[i]);
		cpio_add_text(cpio, merged_folders[i], S_IFLNK | 0777, target);
	}
}

static bool is_merged(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(merged_folders); i++)
		if (strcmp(name, merged_folders[i]) == 0)
			return true;
	return false;
}

static void note_file(struct rdma_core *rdma_core, const char *file)
{
	rdma_core->has_libibverbs |= fnmatch("libibverbs.so.1*", file, 0) == 0;
	rdma_core->has_provider |= fnmatch("libmana-rdmav*.so", file, 0) == 0;
	/* The release is the last number but one, as in libmana.so.1.1.65.0. */
	if (fnmatch("libmana.so.1.*.*.*", file, 0) == 0)
		rdma_core->release =
			strtoul(strchr(file + strlen("libmana.so.1."), '.') + 1, NULL, 10);
}

static int refuse_entry(const FTSENT *entry, int error)
{
	log_line("--root: cannot read %s: %s", entry->fts_path, strerror(error));
	return error;
}

static int add_link(struct cpio *cpio, const char *name, const FTSENT *entry)
{
	char target[PATH_MAX];
	ssize_t length = readlink(entry->fts_path, target, sizeof(target));

	if (length < 0)
		return refuse_entry(entry, errno);
	cpio_add(cpio, name, S_IFLNK | 0777, target, (size_t)length);
	return 0;
}

/* Devices, pipes and sockets are left out. */
static int add_entry(struct cpio *cpio, const char *name, const FTSENT *entry)
{
	if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
		return refuse_entry(entry, entry->fts_errno);
	if (entry->fts_level == 0)
		return S_ISDIR(entry->fts_statp->st_mode) ? 0 : refuse_entry(entry, ENOTDIR);
	if (is_merged(name))
		return 0;
	if (entry->fts_info == FTS_D)
		cpio_add(cpio, name, entry->fts_statp->st_mode, NULL, 0);
	if (entry->fts_info == FTS_SL)
		return add_link(cpio, name, entry);
	return entry->fts_info == FTS_F ? cpio_add_file(cpio, name, entry->fts_path) : 0;
}

static int add_root(const char *root, struct cpio *cpio, struct rdma_core *rdma_core)
{
	FTS *tree = memory_or_exit(fts_open((char *[]){ (char *)root, NULL },
	                                    FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV,
	                                    NULL));
	int error = 0;

	for (FTSENT *entry; !error && (entry = fts_read(tree));) {
		const char *name = entry->fts_level ? entry->fts_path + strlen(root) : "";

		note_file(rdma_core, entry->fts_name);
		error = add_entry(cpio, name + strspn(name, "/"), entry);
	}
	fts_close(tree);
	return error;
}

static int check_rdma_core(const struct rdma_core *rdma_core)
{
	if (rdma_core->has_libibverbs && !rdma_core->has_provider) {
		log_line("--root has libibverbs, but not its provider for this device, "
		         "libmana-rdmav*.so; Debian has it in ibverbs-providers");
		return ENOENT;
	}
	if (rdma_core->release && rdma_core->release < FIRST_WITH_RIGHT_STATUSES)
		log_line("--root has rdma-core %lu, whose mana provider %s before %d",
		         rdma_core->release,
		         rdma_core->release < FIRST_WITH_RC ? "has no RC"
		                                            : "does not report errors properly",
		         rdma_core->release < FIRST_WITH_RC ? FIRST_WITH_RC
		                                            : FIRST_WITH_RIGHT_STATUSES);
	return 0;
}

int root_add_all(const char *const *roots, unsigned count, struct cpio *cpio)
{
	struct rdma_core rdma_core = { 0 };
	int error = 0;

	add_standard_folders(cpio);
	for (unsigned i = 0; !error && i < count; i++)
		error = add_root(roots[i], cpio, &rdma_core);
	return error ? error : check_rdma_core(&rdma_core);
}
