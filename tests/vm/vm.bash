# shellcheck shell=bash disable=SC2154,SC2016 # shell-test sets $tests; some text must stay as it is
# What `shadownic vm` puts into a guest, and what it makes of one, with a stand-in for QEMU.

[[ $(uname -m) == x86_64 ]] || skip "the guest needs a busybox for x86-64"

vm=(shadownic vm --kernel kernel --qemu "$tests/vm/fake_guest.py" --report report.json)

mkdir -p kernel/boot
touch kernel/boot/vmlinuz-1.0
printf 'kernel/drivers/%s.ko\n' ib_uverbs rdma_ucm mana mana_ib >kernel/modules.builtin

# play [LINE]...: a command that starts and ends with status 0, and these lines in between.
play() {
	printf '%s\n' 'control kernel 1.0' 'control started' "$@" 'control ended 0' \
		'control scanned 0' 'control scanned 0' >play
}

# add_module NAME [DEPENDENCIES]
add_module() {
	python3 - "kernel/$1.ko" "${2-}" <<-'END'
		import struct, sys
		info = b'license=x\0depends=' + sys.argv[2].encode() + b'\0'
		names = b'\0.modinfo\0'
		section = struct.Struct('<II16xQQ24x')
		start = 64 + 3 * section.size
		open(sys.argv[1], 'wb').write(
		    b'\x7fELF\2\1\1' + struct.pack('<9xHHI16xQ4xH4xHHH', 1, 62, 1, 64, 64, 64, 3, 2) + bytes(64)
		    + section.pack(1, 1, start, len(info)) + section.pack(0, 3, start + len(info), len(names))
		    + info + names)
	END
}

unpack_initramfs() {
	mkdir files
	(cd files && busybox cpio -i -u <../initramfs 2>/dev/null)
}

expect_findings() {
	jq -r '.guest.findings[] | [.kind, .function, (.stack | length)] | join(" ")' report.json >findings
	expect_text findings "$1"
}

test_output_and_status_pass_through() {
	play 'stdout out' 'console [    1.5] noise' 'stderr err'
	sed -i 's/ended 0/ended 7/' play
	expect_status 7 "${vm[@]}" --console console -- true
	expect_text out out
	expect_text err err
	expect_text console '[    1.5] noise'
	expect_output '1.0 7 0' jq -r '.guest | "\(.kernel) \(.command_status) \(.findings | length)"' report.json
	expect_status 0 "${vm[@]}" --expect-exit 7 -- true
	expect_status 125 "${vm[@]}" --expect-exit 7 --fault qp-fatal -- true
	expect_match err 'qp-fatal never fired'
}

test_arguments_stay_text() {
	local arguments=("it's" '$(touch hacked)' '' $'two\nlines' '*' "\\" '"')

	play
	touch 'my test'
	expect_output '' "${vm[@]}" --device mine,addr=2001:db8::5 -- './my test' "${arguments[@]}"
	unpack_initramfs
	[[ -f 'files/root/my test' ]]
	printf '<%s>' 2001:db8::5/64 '/root/my test' "${arguments[@]}" >wanted
	busybox sh -c '. files/shadownic/settings; printf "<%s>" $addresses "$@"' | cmp - wanted
}

test_later_roots_win_in_either_layout() {
	mkdir -p old/bin new/usr/bin
	echo old | tee old/bin/a >old/bin/b
	echo new >new/usr/bin/a
	ln -s usr/bin new/bin
	play
	expect_output '' "${vm[@]}" --root old/ --root new -- true
	unpack_initramfs
	expect_output $'new\nold' cat files/bin/a files/usr/bin/b
}

test_modules_come_after_their_dependencies() {
	add_module top left-side,right,mana
	add_module left_side base
	add_module right base
	add_module base
	cp kernel/base.ko unsigned
	printf 'SIGNED\0\0\0\0\0\0\0\0\0\0\0\6~Module signature appended~\n' | tee signature >>kernel/base.ko
	gzip kernel/base.ko
	play
	expect_output '' "${vm[@]}" --module top -- true
	unpack_initramfs
	cd files/shadownic/modules || return
	expect_text modules.dep $'base.ko:\nleft-side.ko: base.ko\nright.ko: base.ko\ntop.ko: right.ko left-side.ko base.ko'
	cmp base.ko ~/unsigned
	cmp base.ko.signature ~/signature
}

test_a_build_tree_gives_its_own_image_and_modules() {
	mkdir -p kernel/arch/x86/boot kernel/debian/stale
	touch kernel/arch/x86/boot/bzImage
	add_module extra
	add_module debian/stale/extra absent
	play
	expect_output '' "${vm[@]}" --module extra -- true
	expect_match arguments '^kernel/arch/x86/boot/bzImage$'
}

test_what_is_missing_is_named() {
	mkdir -p empty root/usr/lib
	touch root/usr/lib/libibverbs.so.1
	add_module loop loop
	echo text >kernel/bad.ko
	expect_refusal 'no kernel given' shadownic vm -- true
	expect_refusal 'no program given' "${vm[@]}"
	expect_refusal 'cannot read the folder absent' "${vm[@]}" --kernel absent -- true
	expect_refusal 'empty has no vmlinuz' "${vm[@]}" --kernel empty -- true
	expect_refusal 'has no module nvme-rdma' "${vm[@]}" --module nvme-rdma -- true
	expect_refusal 'bad.ko is not a module' "${vm[@]}" --module bad -- true
	expect_refusal 'at most 64 modules' "${vm[@]}" --module loop -- true
	expect_refusal 'cannot read absent' "${vm[@]}" --root absent -- true
	expect_refusal 'libmana.*ibverbs-providers' "${vm[@]}" --root root -- true
	expect_refusal 'cannot copy ./absent' "${vm[@]}" -- ./absent
	expect_refusal 'busybox-static' env "PATH=$TEST_BUILD/bin" "${vm[@]}" -- true
	expect_refusal 'qemu-system-x86' "${vm[@]}" --qemu absent -- true
	expect_refusal '--strict is not an option' "${vm[@]}" --strict -- true
	expect_refusal '--cpus takes a number' "${vm[@]}" --cpus 0 -- true
	truncate -s 600M empty/large
	expect_refusal 'empty/large .* limit of 512 MiB' "${vm[@]}" --root empty -- true
	touch kernel/vmlinuz
	expect_refusal 'more than one kernel' "${vm[@]}" -- true
}

test_a_warning_fails_a_command_that_passed() {
	local warning=('console [    3.1] ------------[ cut here ]------------'
		$'console [    3.1] Destroy should not fail \e[31m\r'
		'console [    3.1][    T7] WARNING: CPU: 0 PID: 7 at a.c:1 inner+0x1/0x2'
		'console [    3.1] RIP: 0010:inner+0x1/0x2' 'console [    3.1] Call Trace:' 'console [    3.1]  <TASK>'
		'console [    3.1]  ? guess+0x1/0x2' 'console [    3.1]  outer.cold+0x3/0x4 [ib_core]'
		'console [    3.1] RIP: 0033:0x401000' 'console [    3.1]  </TASK>')

	play "${warning[@]}" "${warning[@]}" 'console Spectre: WARNING: not a report' 'stdout goes on'
	expect_status 123 "${vm[@]}" -- true
	expect_text out 'goes on'
	expect_match err '^shadownic: warning: Destroy should not fail \?\[31m; WARNING: CPU'
	expect_match err 'the device owes the guest nothing'
	expect_findings 'warning outer 2'
	expect_output false jq .passed report.json
	expect_status 123 "${vm[@]}" --expect-exit nonzero -- true
	expect_status 0 "${vm[@]}" --expect-exit 123 -- true

	play
	sed -i 's/scanned 0/scanned 512/' play
	expect_status 123 "${vm[@]}" -- true
	expect_match err 'its console did not show'
}

test_an_oops_is_one_finding() {
	play 'console BUG: kernel NULL pointer dereference' 'console Oops: 0000 [#1]' \
		'console RIP: 0010:probe+0x1/0x2 [mana]' 'console ---[ end trace 0 ]---' \
		'console Kernel panic - not syncing: Fatal exception' 'exit 0'
	expect_status 123 "${vm[@]}" -- true
	expect_findings 'oops probe 1'
}

# scans SWITCHES_PER_SCAN: a task that is blocked in five scans, after the command has ended. The
# answer to a request shows that a scan has been read.
scans() {
	printf '%s\n' 'control started' 'control ended 0'
	for i in 0 1 2 3 4; do
		printf '%s\n' 'control scan' "control task 9 $((i * $1)) my task" 'control frame wait+0x1/0x2' \
			'control frame destroy+0x1/0x2 [ib_cm]' 'control scanned 0' \
			'control request 1' answer 'sleep 0.1'
	done
	printf 'control scanned 0\n%.0s' 1 2
}

test_a_task_that_stays_blocked_is_stuck() {
	scans 0 >play
	expect_status 123 "${vm[@]}" --stuck-after 50ms -- true
	expect_match err 'stuck: my task has been blocked in destroy'
	expect_findings 'stuck destroy 2'
	expect_output '' "${vm[@]}" -- true
	scans 5 >play
	expect_output '' "${vm[@]}" --stuck-after 50ms -- true
}

test_a_guest_that_does_not_finish_never_passes() {
	play 'console its last words' 'exit 0'
	expect_status 125 "${vm[@]}" --expect-exit nonzero -- true
	expect_match err 'QEMU ended early'
	expect_match err 'its last words'
	echo 'control missing' >play
	expect_status 127 "${vm[@]}" --expect-exit nonzero -- absent
	play 'sleep 100'
	expect_status 124 "${vm[@]}" --timeout 300ms -- true
	expect_findings 'timeout  0'
}

test_the_guest_may_only_inject_heal_and_ask() {
	local request lines=()

	for request in $'inject\tport-down,name=x' $'heal\tx' $'heal\tx' $'heal\t--help' \
		$'run\ttouch' $'inject\tport-down\t--fabric' $'status\t--watch' status \
		$'inject\tport-down,scope=host' $'inject\tport-down,exe=rping'; do
		lines+=("control request 5"$'\t'"$request" answer)
	done
	play "${lines[@]}"
	expect_status 0 "${vm[@]}" -- true
	expect_output '0 0 1 1 125 125 125 0 125 125' sh -c "sed -n 's/^5 exit //p' answers | xargs"
	expect_match answers '^5 out Fabric: '
	expect_match answers '^5 err .*cannot have scope=host'
	expect_match answers "^5 err .*'exe' cannot apply to a guest: the device does not see"
}

test_two_guests_cannot_share_an_address() {
	mkdir first
	play 'sleep 100'
	mv play first
	(cd first && exec "${vm[@]}" --kernel ../kernel -- true) &
	eventually test -s first/qemu.pid
	play
	expect_refusal 'another guest on this fabric has the same address' "${vm[@]}" -- true
	expect_output '' "${vm[@]}" --device other,addr=192.0.2.3 -- true
	expect_output '' "${vm[@]}" --fabric other -- true
}

is_gone() {
	[[ $(ps -o state= -p "$1") != [RSD] ]]
}

test_qemu_has_no_library_and_dies_with_the_command() {
	play 'sleep 100'
	"${run[@]}" -- "${vm[@]}" -- true &
	eventually test -s qemu.pid
	if grep libshadownic environment "/proc/$!/maps"; then fail 'the library is loaded'; fi
	kill -KILL $!
	eventually is_gone "$(<qemu.pid)"
}
