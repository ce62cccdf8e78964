/*
 * The hooks on dlopen() and dlsym(). glibc finds their caller by the return address, and searches
 * that object's RUNPATH, or the objects after it. So each hook must end in a jump, which C cannot
 * promise.
 *
 * NAME_prepare() gets the address of the two arguments, may change them, and returns the function
 * to jump to.
 */
	.text
	.macro	jumping_hook name
	.globl	\name
	.hidden	\name\()_prepare
	.type	\name, %function
	.p2align 4
\name:
	.cfi_startproc
#if defined(__x86_64__)
	endbr64
	sub	$24, %rsp		/* leaves the stack aligned to 16 for the call */
	.cfi_adjust_cfa_offset 24
	mov	%rdi, (%rsp)
	mov	%rsi, 8(%rsp)
	mov	%rsp, %rdi
	call	\name\()_prepare
	mov	(%rsp), %rdi
	mov	8(%rsp), %rsi
	add	$24, %rsp
	.cfi_adjust_cfa_offset -24
	jmp	*%rax
#elif defined(__aarch64__)
	hint	34			/* bti c */
	stp	x29, x30, [sp, #-32]!
	.cfi_def_cfa_offset 32
	.cfi_offset x29, -32
	.cfi_offset x30, -24
	mov	x29, sp
	stp	x0, x1, [sp, #16]
	add	x0, sp, #16
	bl	\name\()_prepare
	mov	x16, x0			/* a jump through x16 may land on the target's bti c */
	ldp	x0, x1, [sp, #16]
	ldp	x29, x30, [sp], #32
	.cfi_restore x30
	.cfi_restore x29
	.cfi_def_cfa_offset 0
	br	x16
#else
#error "These hooks are written for x86-64 and aarch64 only."
#endif
	.cfi_endproc
	.size	\name, . - \name
	.endm

	jumping_hook dlopen
	jumping_hook dlsym

	.section .note.GNU-stack, "", %progbits
