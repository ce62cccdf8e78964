# shellcheck shell=bash disable=SC2154 # shell-test sets $tests
# `shadownic attach`, and both transports, with a stand-in for QEMU.

qemu=$tests/vm/fake_qemu.py

test_proxy_reaches_the_function() {
	expect_output '' shadownic attach -- "$qemu" proxy
}

test_vfio_user_reaches_the_function_and_refuses_bad_requests() {
	expect_output '' env HAS_VFIO_USER=1 shadownic attach -- "$qemu" vfio_user
}

test_a_broken_message_fails_the_run() {
	local send=(shadownic attach -- "$qemu" send)

	expect_refusal 'unknown command 8' "${send[@]}" '08000000 00000000 0000000000000000'
	expect_refusal 'command 3 has 4096 bytes, not 12' "${send[@]}" '03000000 00000000 0010000000000000'
	expect_refusal 'configuration access has 5 bytes' \
		"${send[@]}" '03000000 00000000 0c00000000000000 00000000 00000000 05000000'
	expect_refusal 'BAR access has 9 bytes' "${send[@]}" \
		'05000000 00000000 1800000000000000 0000000000000000 0000000000000000 09000000 01000000'
	export HAS_VFIO_USER=1
	expect_refusal 'a message has 15 bytes' "${send[@]}" '0000 0900 0f000000 00000000 00000000'
	expect_refusal 'a message has 65536 bytes' "${send[@]}" '0000 0900 00000100 00000000 00000000'
	expect_refusal 'a reply came to no request' "${send[@]}" '0000 0900 10000000 01000000 00000000'
	expect_refusal 'command 10 failed' "${send[@]}" '0000 0a00 10000000 10000000 00000000'
}

test_the_guests_ram_is_shared() {
	local attach=(shadownic attach -- "$qemu" arguments) value

	for value in 2048:2048M 2G:2G 1G,maxmem=4G:1G slots=2,size=3G:3G; do
		expect_status 9 "${attach[@]}" -m "${value%:*}"
		expect_match out "^memory-backend-memfd,.*share=on,size=${value#*:}\$"
	done
	expect_status 9 "${attach[@]}" -object memory-backend-memfd,id=m,size=1G -numa node,memdev=m
	[[ $(grep -c memory-backend out) == 1 ]]
	expect_refusal "cannot reach the guest's RAM" \
		"${attach[@]}" -object memory-backend-ram,id=m,size=1G -machine q35,memory-backend=m
	expect_refusal daemonize "${attach[@]}" -daemonize
}

test_refusals() {
	expect_refusal 'no QEMU given' shadownic attach
	expect_refusal "cannot run QEMU, 'absent'.*qemu-system-x86" shadownic attach -- absent
	expect_refusal 'neither the device vfio-user-pci nor x-pci-proxy-dev' shadownic attach -- echo
	expect_refusal '--kernel is not an option' shadownic attach --kernel . -- "$qemu"
	expect_refusal 'loopback' shadownic attach --device a,addr=127.0.0.1 -- "$qemu"
	expect_refusal "'mtu' cannot apply to a guest" shadownic attach --device a,mtu=1024 -- "$qemu"
	expect_refusal 'the only one' shadownic attach --device a --device b -- "$qemu"
	expect_refusal 'verb-fail' shadownic attach --fault verb-fail,verb=ibv_reg_mr -- "$qemu" proxy
	expect_status 125 shadownic attach --fault qp-fatal -- "$qemu" proxy
	expect_match err 'qp-fatal never fired'
}
