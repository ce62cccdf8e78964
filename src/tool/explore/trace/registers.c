/*
 * The registers of a thread that ptrace has stopped, on x86-64 and aarch64.
 *
 * Any stop makes epoll_wait() and a few other calls fail with EINTR, which they would not do
 * without a tracer. registers_hide_interruption() restarts such a call.
 */
#include "tool/explore/trace/registers.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

static bool transfer(enum __ptrace_request request, pid_t tid, struct user_regs_struct *registers)
{
	struct iovec room = { registers, sizeof(*registers) };

	return ptrace(request, tid, (long)NT_PRSTATUS, &room) == 0;
}

bool registers_position(pid_t tid, uint64_t *instruction, uint64_t *stack)
{
	struct user_regs_struct registers = { 0 };
	bool is_known = transfer(PTRACE_GETREGSET, tid, &registers);

#ifdef __x86_64__
	*instruction = registers.rip;
	*stack = registers.rsp;
#else
	*instruction = registers.pc;
	*stack = registers.sp;
#endif
	return is_known;
}

#ifdef __x86_64__

/* The kernel looks at the result after the stop, and then restarts the call itself. */
void registers_hide_interruption(pid_t tid, int signal, const struct system_call *last)
{
	const long restart_unless_handled = -514; /* ERESTARTNOHAND */
	struct user_regs_struct registers = { 0 };

	if (transfer(PTRACE_GETREGSET, tid, &registers) && (long)registers.orig_rax >= 0 &&
	    (long)registers.rax == -EINTR) {
		registers.rax = (unsigned long)restart_unless_handled;
		transfer(PTRACE_SETREGSET, tid, &registers);
	}
}

#else

static bool has_just_called_kernel(pid_t tid, const struct user_regs_struct *registers)
{
	const uint32_t svc_0 = 0xd4000001;
	uint32_t instruction;

	return proc_read_memory(tid, registers->pc - sizeof(instruction), &instruction,
	                        sizeof(instruction)) &&
	       instruction == svc_0;
}

static bool is_same_call(const struct user_regs_struct *registers, const struct system_call *call)
{
	return (long)registers->regs[8] == call->number && registers->pc == call->instruction &&
	       registers->sp == call->stack &&
	       memcmp(registers->regs + 1, call->arguments + 1,
	              (SYSTEM_CALL_ARGUMENTS - 1) * sizeof(uint64_t)) == 0;
}

/*
 * On aarch64 the kernel has decided before the stop, so the call is made again by hand. A wait that
 * is too young to have been seen has lost its first argument, and returns as if it had timed out.
 */
void registers_hide_interruption(pid_t tid, int signal, const struct system_call *last)
{
	struct user_regs_struct registers = { 0 };

	if (!transfer(PTRACE_GETREGSET, tid, &registers) || (long)registers.regs[0] != -EINTR ||
	    !has_just_called_kernel(tid, &registers) ||
	    (signal && (proc_status(tid, "SigCgt", 16) >> (signal - 1) & 1)))
		return;
	if (is_same_call(&registers, last)) {
		registers.regs[0] = last->arguments[0];
		registers.pc -= sizeof(uint32_t);
	} else if (registers.regs[8] == SYS_epoll_pwait) {
		registers.regs[0] = 0;
	}
	transfer(PTRACE_SETREGSET, tid, &registers);
}

#endif
