/* Describes the guest's machine to QEMU, and starts and ends it. */
#include "tool/vm/boot.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/common/command.h"
#include "tool/vm/initramfs.h"
#include "tool/vm/supervisor.h"
#include "util/clock.h"

enum {
	BASE_MEMORY_MIB = 512
};

/*
 * The console shows warnings and worse, until init raises its level. A panic ends QEMU. Native
 * ports give the function a slot. The rest saves time under emulation, or keeps a busy host from
 * looking like a broken timer.
 */
#define KERNEL_ARGUMENTS                                                                \
	"console=ttyS0 loglevel=5 rdinit=/shadownic/init oops=panic panic=-1 reboot=t " \
	"pcie_ports=native "                                                            \
	"edd=off mitigations=off cryptomgr.notests no_timer_check tsc=reliable"

/*
 * On a busy host, Linux cannot measure its TSC, and may then not boot. An emulated TSC is the
 * host's, so it is measured here. Returns 0 on a host that has none.
 */
static uint64_t measure_tsc_khz(void)
{
#ifdef __x86_64__
	uint64_t ticks[2];
	uint64_t times_ns[2];

	for (int i = 0; i < 2; i++) {
		/* Tries again if we were interrupted between the two clocks. */
		for (int tries = 0; tries < 100; tries++) {
			times_ns[i] = clock_now_ns();
			ticks[i] = __builtin_ia32_rdtsc();
			if (clock_now_ns() - times_ns[i] < NS_PER_US)
				break;
		}
		usleep(i == 0 ? 5000 : 0);
	}
	return (ticks[1] - ticks[0]) * NS_PER_MS / (times_ns[1] - times_ns[0]);
#else
	return 0;
#endif
}

static void describe_machine(struct qemu *qemu, const struct vm_config *config,
                             const struct kernel *kernel, int initramfs)
{
	const char *appended = config->options->for_vm[VM_APPEND];
	/* The files are there twice while they are unpacked, and tmpfs may use half of the RAM. */
	uint64_t files_mib = (uint64_t)lseek(initramfs, 0, SEEK_END) >> 20;
	uint64_t mib = config->memory_mib ? config->memory_mib : BASE_MEMORY_MIB + 3 * files_mib;

	qemu_add_word(qemu, "-nodefaults");
	qemu_add_word(qemu, "-no-user-config");
	qemu_add_word(qemu, "-no-reboot");
	qemu_add(qemu, "-display", "none");
	/* With q35, the proxy crashes QEMU 10.0. */
	qemu_add(qemu, "-machine", "microvm,pcie=on,rtc=on,isa-serial=off,memory-backend=ram");
	/* The proxy loses accesses if CPUs run in parallel. */
	qemu_add(qemu, "-accel", "tcg,thread=single");
	qemu_add(qemu, "-cpu", "max,la57=off");
	qemu_add(qemu, "-smp", "%" PRIu64, config->cpus);
	qemu_add(qemu, "-m", "%" PRIu64 "M", mib);
	qemu_add(qemu, "-object", "memory-backend-memfd,id=ram,share=on,size=%" PRIu64 "M", mib);
	qemu_add(qemu, "-kernel", "%s", kernel->image);
	qemu_add(qemu, "-initrd", "/proc/self/fd/%d", initramfs);
	qemu_inherit(qemu, initramfs);
	qemu_add(qemu, "-append", KERNEL_ARGUMENTS " tsc_early_khz=%" PRIu64 " %s",
	         measure_tsc_khz(), appended ? appended : "");
}

/* Serial ports need no module. Returns QEMU's end of the console, or -1 after logging the error. */
static int add_ports(struct qemu *qemu, int ports[PORT_COUNT])
{
	/* ISA interrupts cannot be shared, as a PC's third and fourth ports would have them. */
	static const int irqs[PORT_COUNT] = { 4, 3, 6, 7 };
	int for_qemu[PORT_COUNT];

	for (int i = 0; i < PORT_COUNT; i++) {
		ports[i] = qemu_open_socket(qemu, &for_qemu[i]);
		if (ports[i] < 0) {
			log_line("cannot open a socket: %s", strerror(errno));
			return -1;
		}
		qemu_add(qemu, "-chardev", "socket,id=port%d,fd=%d", i, for_qemu[i]);
		qemu_add(qemu, "-device", "isa-serial,chardev=port%d,index=%d,irq=%d", i, i,
		         irqs[i]);
	}
	return for_qemu[PORT_CONSOLE];
}

int boot_run(const struct vm_config *config, struct verdict *verdict)
{
	const char *program = config->options->for_vm[VM_QEMU];
	struct guest guest = { .ports = { -1, -1, -1, -1 } };
	struct kernel kernel = { 0 };
	int status = EXIT_OWN_FAILURE;
	int initramfs = -1;
	int console = -1;

	verdict->has_console = true;
	qemu_add_word(&guest.qemu, program ? program : "qemu-system-x86_64");
	if (kernel_find(&kernel, config->options->for_vm[VM_KERNEL]) == 0)
		initramfs = initramfs_build(config, &kernel);
	if (initramfs >= 0) {
		describe_machine(&guest.qemu, config, &kernel, initramfs);
		console = add_ports(&guest.qemu, guest.ports);
	}
	kernel_free(&kernel);
	if (console >= 0)
		guest.transport = transport_start(&guest.qemu);
	if (guest.transport && qemu_start(&guest.qemu, console) == 0)
		status = supervise_guest(&guest, config, verdict);
	qemu_free(&guest.qemu);
	if (guest.transport)
		transport_stop(guest.transport);
	for (int i = 0; i < PORT_COUNT && guest.ports[i] >= 0; i++)
		close(guest.ports[i]);
	return status;
}
