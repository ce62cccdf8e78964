/* Gathers the parts of the initramfs. Our own are under /shadownic. */
#include "tool/vm/initramfs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guest_scripts.h" /* the build makes it from guest/ */
#include "tool/common/memory.h"
#include "tool/vm/modules.h"
#include "tool/vm/root.h"
#include "util/base.h"

static const char *const driver_modules[] = { "ib_uverbs", "rdma_ucm", "mana", "mana_ib" };

static bool is_static_x86_64(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	elf_version(EV_CURRENT);

	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	GElf_Ehdr header;
	GElf_Phdr segment;
	bool is_fit = elf && gelf_getehdr(elf, &header) && header.e_machine == EM_X86_64;

	for (int i = 0; is_fit && gelf_getphdr(elf, i, &segment); i++)
		is_fit = segment.p_type != PT_INTERP;
	elf_end(elf);
	close(fd);
	return is_fit;
}

static int add_busybox(struct cpio *cpio)
{
	const char *folders = getenv_nonempty("PATH");
	char path[PATH_MAX];

	for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
		length = strcspn(folders, ":");
		(void)snprintf(path, sizeof(path), "%.*s/busybox", (int)length, folders);
		if (is_static_x86_64(path))
			return cpio_add_file(cpio, "shadownic/busybox", path);
	}
	log_line(
		"the guest needs a statically linked busybox for x86-64, and PATH has none; Debian "
		"has it in busybox-static");
	return ENOENT;
}

static int add_modules(const struct vm_config *config, const struct kernel *kernel,
                       struct modules *modules, struct cpio *cpio)
{
	int error = 0;

	for (size_t i = 0; !error && i < ARRAY_SIZE(driver_modules); i++)
		error = modules_add(modules, kernel, driver_modules[i], cpio);
	for (unsigned i = 0; !error && i < config->options->module_count; i++)
		error = modules_add(modules, kernel, config->options->modules[i], cpio);
	modules_finish(modules, cpio);
	return error;
}

static void print_quoted(FILE *stream, const char *word)
{
	(void)fputs(" '", stream);
	for (; *word; word++)
		(void)(*word == '\'' ? fputs("'\\''", stream) : fputc(*word, stream));
	(void)fputc('\'', stream);
}

static void print_addresses(FILE *stream, const struct device_spec *device)
{
	bool has_ipv4 = false;
	bool has_ipv6 = false;

	for (const struct gid *gid = device->gids; gid < device->gids + device->given_gid_count;
	     gid++) {
		char text[INET6_ADDRSTRLEN];
		bool is_ipv4 = gid_is_ipv4(gid);

		inet_ntop(is_ipv4 ? AF_INET : AF_INET6, gid->raw + (is_ipv4 ? 12 : 0), text,
		          sizeof(text));
		(void)fprintf(stream, "addresses=\"$addresses %s/%d\"\ngids=\"$gids ", text,
		              is_ipv4 ? 24 : 64);
		/* As sysfs shows a GID. */
		for (size_t i = 0; i < sizeof(gid->raw); i++)
			(void)fprintf(stream, "%s%02x", i && i % 2 == 0 ? ":" : "", gid->raw[i]);
		(void)fputs("\"\n", stream);
		has_ipv4 |= is_ipv4;
		has_ipv6 |= !is_ipv4;
	}
	(void)fprintf(stream, "routes='%s %s'\n", has_ipv4 ? "0.0.0.0/0" : "",
	              has_ipv6 ? "::/0" : "");
}

/* `program` is the guest's name for the command's first word. */
static void add_settings(const struct vm_config *config, const struct modules *modules,
                         const char *program, struct cpio *cpio)
{
	char *text = NULL;
	size_t length = 0;
	FILE *stream = memory_or_exit(open_memstream(&text, &length));

	(void)fprintf(stream, "must_probe=%s\nmodules='", config->has_rules ? "" : "yes");
	for (unsigned i = 0; i < modules->count; i++)
		(void)fprintf(stream, " %s", modules->in_order[i].name);
	(void)fputs("'\n", stream);
	print_addresses(stream, config->device);
	(void)fputs("set --", stream);
	print_quoted(stream, program);
	for (char **argument = config->options->operands + 1; *argument; argument++)
		print_quoted(stream, *argument);
	(void)fclose(stream);
	cpio_add(cpio, "shadownic/settings", S_IFREG | 0644, text, length);
	free(text);
}

/* A relative path can only mean a file of the host, which is copied to /root. */
static int add_command(const struct vm_config *config, const struct modules *modules,
                       struct cpio *cpio)
{
	const char *program = config->options->operands[0];
	const char *slash = strrchr(program, '/');
	char copy[PATH_MAX];

	if (slash && *program != '/') {
		(void)snprintf(copy, sizeof(copy), "/root%s", slash);
		if (cpio_add_file(cpio, copy + 1, program))
			return ENOENT;
		program = copy;
	}
	add_settings(config, modules, program, cpio);
	return 0;
}

static int add_all(const struct vm_config *config, const struct kernel *kernel, struct cpio *cpio)
{
	static const char *const folders[] = { "shadownic", "shadownic/modules",
		                               "shadownic/answers" };
	struct modules modules = { 0 };
	int error = root_add_all(config->options->roots, config->options->root_count, cpio);

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		cpio_add(cpio, folders[i], S_IFDIR | 0755, NULL, 0);
	cpio_add_text(cpio, "shadownic/init", S_IFREG | 0755, guest_script_init);
	cpio_add_text(cpio, "usr/bin/shadownic", S_IFREG | 0755, guest_script_shadownic);
	if (!error)
		error = add_busybox(cpio);
	if (!error)
		error = add_modules(config, kernel, &modules, cpio);
	if (!error)
		error = add_command(config, &modules, cpio);
	cpio_finish(cpio);
	return error;
}

int initramfs_build(const struct vm_config *config, const struct kernel *kernel)
{
	int fd = memfd_create("initramfs", MFD_CLOEXEC);
	struct cpio cpio = { .stream = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w") };
	int error = cpio.stream ? add_all(config, kernel, &cpio) : 0;
	bool is_written = cpio.stream && !ferror(cpio.stream);

	if (cpio.stream && fclose(cpio.stream) != 0)
		is_written = false;
	if (!error && is_written)
		return fd;
	if (!error)
		log_line("cannot write the guest's files: %s", strerror(errno));
	if (fd >= 0)
		close(fd);
	return -1;
}
