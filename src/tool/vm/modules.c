/*
 * Reads modules with elfutils, which also decompresses them. That is many times faster here than in
 * an emulated guest.
 */
#include "tool/vm/modules.h"

#include <elfutils/libdwelf.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>

#include "tool/common/memory.h"

struct packing {
	struct modules *modules;
	const struct kernel *kernel;
	struct cpio *cpio;
	unsigned depth;
};

static int add(struct packing *packing, const char *name, uint64_t *needs);

static Elf_Data *find_modinfo(Elf *elf)
{
	size_t names;

	if (elf_getshdrstrndx(elf, &names) != 0)
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = gelf_getshdr(section, &header)
		                           ? elf_strptr(elf, names, header.sh_name)
		                           : NULL;

		if (name && strcmp(name, ".modinfo") == 0)
			return elf_rawdata(section, NULL);
	}
	return NULL;
}

/* The section is a series of strings KEY=VALUE. Returns a list with commas, which the caller frees.
 */
static char *dependencies_in(const Elf_Data *modinfo)
{
	static const char key[] = "depends=";
	const char *strings = modinfo->d_buf;

	for (size_t at = 0, length; at < modinfo->d_size; at += length + 1) {
		length = strnlen(strings + at, modinfo->d_size - at);
		if (length >= strlen(key) && memcmp(strings + at, key, strlen(key)) == 0)
			return memory_or_exit(
				strndup(strings + at + strlen(key), length - strlen(key)));
	}
	return NULL;
}

/* A signature is followed by 12 bytes that end with its length, and then by a marker. */
static size_t signature_bytes(const char *image, size_t length)
{
	static const char marker[] = "~Module signature appended~\n";
	size_t trailer = 12 + strlen(marker);
	uint32_t bytes;

	if (length < trailer ||
	    memcmp(image + length - strlen(marker), marker, strlen(marker)) != 0)
		return 0;
	memcpy(&bytes, image + length - strlen(marker) - sizeof(bytes), sizeof(bytes));
	return be32toh(bytes) < length - trailer ? be32toh(bytes) + trailer : 0;
}

/*
 * Under emulation, checking a signature takes longer than all the rest of loading a module. So it
 * is kept apart, and init puts it back only for a kernel that insists.
 */
static void write_module(struct cpio *cpio, const char *name, Elf *elf)
{
	char path[128];
	size_t length = 0;
	const char *image = elf_rawfile(elf, &length);
	size_t signature = signature_bytes(image, length);

	(void)snprintf(path, sizeof(path), "shadownic/modules/%s.ko", name);
	cpio_add(cpio, path, S_IFREG | 0644, image, length - signature);
	(void)snprintf(path, sizeof(path), "shadownic/modules/%s.ko.signature", name);
	cpio_add(cpio, path, S_IFREG | 0644, image + length - signature, signature);
}

static int add_with_dependencies(struct packing *packing, struct module *module, Elf *elf,
                                 const Elf_Data *modinfo)
{
	char *dependencies = dependencies_in(modinfo);
	char *rest = dependencies;
	int error = 0;

	packing->depth++;
	for (char *other; !error && (other = strsep(&rest, ","));)
		error = *other ? add(packing, other, &module->needs) : 0;
	packing->depth--;
	free(dependencies);
	if (!error)
		write_module(packing->cpio, module->name, elf);
	return error;
}

static int add_file(struct packing *packing, struct module *module, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0) {
		log_line("cannot read the module %s: %s", path, strerror(errno));
		return ENOENT;
	}
	elf_version(EV_CURRENT);

	Elf *elf = dwelf_elf_begin(fd);
	const Elf_Data *modinfo = elf ? find_modinfo(elf) : NULL;
	int error = EINVAL;

	if (modinfo && modinfo->d_buf)
		error = add_with_dependencies(packing, module, elf, modinfo);
	else
		log_line(
			"%s is not a module, or is compressed in a way that this libdw cannot undo",
			path);
	elf_end(elf);
	close(fd);
	return error;
}

/* Adds the bits of the module, and of all that it needs, to `needs`. */
static int add(struct packing *packing, const char *name, uint64_t *needs)
{
	struct modules *modules = packing->modules;
	struct module module = { 0 };
	unsigned index = 0;

	while (index < modules->count && !text_same_word(modules->in_order[index].name, name))
		index++;
	if (index == modules->count) {
		const char *path = kernel_module_path(packing->kernel, name);

		/* A build tree keeps the old file of a module that is now built in. */
		if (kernel_has_builtin(packing->kernel, name))
			return 0;
		if (!path || !text_is_name(name, sizeof(module.name) - 1)) {
			log_line("the kernel in %s has no module %.64s", packing->kernel->folder,
			         name);
			return ENOENT;
		}
		if (modules->count + packing->depth >= MAX_MODULES) {
			log_line("a guest can have at most %d modules", MAX_MODULES);
			return E2BIG;
		}
		(void)snprintf(module.name, sizeof(module.name), "%s", name);

		int error = add_file(packing, &module, path);

		if (error)
			return error;
		index = modules->count++;
		modules->in_order[index] = module;
	}
	*needs |= modules->in_order[index].needs | UINT64_C(1) << index;
	return 0;
}

int modules_add(struct modules *modules, const struct kernel *kernel, const char *name,
                struct cpio *cpio)
{
	struct packing packing = { modules, kernel, cpio, 0 };

	return add(&packing, name, &(uint64_t){ 0 });
}

void modules_finish(const struct modules *modules, struct cpio *cpio)
{
	char *text = NULL;
	size_t length = 0;
	FILE *list = memory_or_exit(open_memstream(&text, &length));

	for (unsigned i = 0; i < modules->count; i++) {
		(void)fprintf(list, "%s.ko:", modules->in_order[i].name);
		/* modprobe loads them from the right. */
		for (unsigned j = i; j-- > 0;)
			if (modules->in_order[i].needs >> j & 1)
				(void)fprintf(list, " %s.ko", modules->in_order[j].name);
		(void)fputc('\n', list);
	}
	(void)fclose(list);
	cpio_add(cpio, "shadownic/modules/modules.dep", S_IFREG | 0644, text, length);
	free(text);
}
