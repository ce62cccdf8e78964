# shellcheck shell=bash disable=SC2154,SC2016 # shell-test sets $tests; the guest expands some text
# Real kernels in a real QEMU. A boot is costly, so each makes many of the checks of root/usr/bin/check.

guests=$TEST_BUILD/guests
peer=192.0.2.9
traffic=(devinfo pingpong perftest)
faults=(bad_packets outage cqe_error qp_fatal command_fail command_delay reload)
connections=(rping rping_over_ipv6 device_remove reconfig_request)

# vm KERNEL [OPTIONS] -- COMMAND...
vm() {
	shadownic vm --kernel "$guests/$1" --root "$guests/rdma-core" --root "$tests/vm/root" "${@:2}"
}

# start_guest KERNEL [OPTIONS] -- COMMAND...: returns once that has printed "listening".
start_guest() {
	vm "$@" >guest.out 2>guest.err &
	guest=$!
	until grep -qs listening guest.out; do
		kill -0 $guest || fail "the guest ended early:"$'\n'"$(cat guest.out guest.err)"
		sleep 0.1
	done
}

await_guest() {
	wait "$guest" || fail "status $? from the guest:"$'\n'"$(cat guest.out guest.err)"
}

# recovers KERNEL CHECK...: the kernel may warn, as docs/vm.md says that it does.
recovers() {
	vm "$1" --report report.json -- check "${@:2}" || (($? == 123))
	expect_output '0' jq .guest.command_status report.json
	jq -r '.guest.findings[] | "\(.kind) \(.function)"' report.json >findings
	if grep -vxE 'warning (ib_dealloc_pd_user|ib_mad_port_close|rdma_restrack_clean)' findings; then
		fail "these findings are new"
	fi
}

# meets_a_host_program KERNEL CHECK...: rping in both roles, and then those checks.
meets_a_host_program() {
	local host=(shadownic run --device "host,addr=$peer" --) rping=(rping -V -C 5 -S 9000)

	server_start rdma:7174 "${host[@]}" "${rping[@]}" -s -a $peer
	start_guest "$1" --report report.json --pcap guest.pcap --explain -- \
		check calls_peer serves_peer "${@:2}"
	server_wait
	expect_status 0 shadownic inject drop,every=9,times=3
	expect_status 0 "${host[@]}" "${rping[@]}" -c -v -a 192.0.2.2
	[[ $(grep -c '^ping data' out) == 5 ]]
	await_guest

	expect_match guest.err 'a WRITE of 65536 bytes failed: a cqe-error rule'
	expect_output 'true 0 0' jq -r '"\(.passed) \(.guest.command_status) \(.guest.findings | length)"' report.json
	tshark -r guest.pcap -c 100 >packets
	expect_match packets "$peer .*ConnectRequest"
	expect_match packets "$peer .* 192.0.2.2 .*RDMA Read Request"
}

# CI runs this one, so it needs nothing but Debian 12. The provider there has no RC.
test_debian_12() {
	local program provider=/usr/lib/x86_64-linux-gnu/libibverbs/libmana-rdmav34.so

	mkdir root
	program=$(command -v ibv_devinfo)
	# shellcheck disable=SC2046 # these paths have no spaces
	cp --parents --dereference -t root /etc/libibverbs.d/mana.driver "$program" $provider \
		$(ldd "$program" $provider | grep -o '\s/\S*' | sort -u)
	server_start rdma:7174 shadownic run --device "host,addr=$peer" -- rping -s -a $peer
	shadownic vm --kernel "$guests/6.12" --root root --root "$tests/vm/root" --timeout 5min -- \
		check devinfo finds_peer failed_probe devinfo
}

test_6_12() {
	vm 6.12 -- check "${traffic[@]}" "${faults[@]}" unnoticed_port_down
}

test_6_17() {
	meets_a_host_program 6.17 "${traffic[@]}" "${faults[@]}" "${connections[@]}" unnoticed_port_down
}

test_newest() {
	meets_a_host_program newest "${traffic[@]}" uc "${faults[@]}" "${connections[@]}" port_down
}

test_6_17_recovers_from_a_silent_device() {
	recovers 6.17 reset_request unnoticed_device_fatal
}

test_newest_recovers_from_a_silent_device() {
	recovers newest reset_request device_fatal command_drop
}

test_two_guests_connect() {
	start_guest newest --cpus 2 -- check serves_peer
	vm 6.17 --device "peer,addr=$peer" -- check is_peer
	await_guest
}

test_6_16_hangs_where_6_17_recovers() {
	expect_status 0 "$tests/../examples/gsi_drain/run" "$guests"
	expect_match err 'stuck: .* in cma_remove_one'
	expect_match err 'stuck: rping .* in cm_destroy_id'
	expect_match err 'QP 1, in rts, had 2 sends with no completion'
	expect_match out 'connections work'
}

test_newest_drains_the_gsi_qp() {
	cp "$tests"/../examples/gsi_drain/{rules,guest} .
	vm newest --faults rules -- ./guest
}

# With no GSI QP the test fails, and the kernel is unharmed.
test_explore() {
	cp "$tests/../examples/connect-and-remove" .
	expect_status 0 shadownic explore --kinds command-fail --site create-ud-qp --json result.json -- \
		shadownic vm --kernel "$guests/newest" --root "$guests/rdma-core" -- ./connect-and-remove
	expect_output '[["survived",1]]' jq -c '[.runs[] | [.verdict, .exit_status]]' result.json
}

# It takes the files that `vm` would give a guest, and boots them on another kind of machine.
test_attach() {
	local script='b=/shadownic/busybox; $b mount -t sysfs sysfs /sys; $b mount -t proc proc /proc
		$b ln -s /shadownic/modules /lib/modules/$($b uname -r); $b modprobe mana_ib
		$b ls /sys/class/infiniband; $b poweroff -f'

	echo 'exit 0' >play
	expect_status 125 shadownic vm --kernel "$guests/6.17" --qemu "$tests/vm/fake_guest.py" -- true
	expect_status 0 shadownic attach --fault command-delay,command=create-adapter,by=1ms -- \
		qemu-system-x86_64 -machine q35 -m 512 -nodefaults -display none -no-reboot -serial stdio \
		-kernel "$guests"/6.17/boot/vmlinuz-* -initrd initramfs \
		-append "console=ttyS0 quiet panic=-1 no_timer_check rdinit=/shadownic/busybox -- sh -c \"${script//$'\n'/;}\""
	expect_match out 'mana_0'
}
