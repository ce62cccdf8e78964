# <shadownic.h>, from inside a program.

# acts LINES STEP...: the actor prints those lines, given here with a comma between them.
acts() {
	expect_status 0 shadownic run -- actor "${@:2}"
	expect_text out "${1//, /$'\n'}"
}

test_calls_return_enosys_without_shadownic() {
	local program
	for program in header_user_c header_user_cpp; do
		expect_output $'fired ENOSYS\ninject ENOSYS\nfired ENOSYS\nheal ENOSYS' $program
	done
}

test_same_binary_works_on_the_device() {
	local program
	for program in header_user_c header_user_cpp; do
		expect_status 0 shadownic run -- $program
		expect_text out $'fired 0\ninject 0\nfired 1\nheal 0'
	done
}

test_fault_has_fired_when_the_call_returns() {
	acts '0, down, port error, 0, active, port active' \
		open inject:port-down port events heal:port-down port events
	acts '0, local work queue catastrophic error, status 5' \
		open qp recv inject:qp-fatal events poll
}

test_trigger_counts_from_the_call() {
	acts '0, fired 0, status 12, fired 1' open qp recv:5 send:3 poll:6 \
		inject:cqe-error,status=12,after=2,name=late send:2 poll:4 fired:late send poll fired:late
}

test_name_injected_again_has_not_fired() {
	local rule=verb-fail,verb=ibv_alloc_pd,name=once
	acts '0, ENOMEM, fired 1, 0, fired 0, 0, 0' \
		open inject:$rule pd fired:once inject:$rule fired:once heal:once pd
}

test_healed_device_opens_again() {
	acts '0, EIO, 0, 0' open inject:device-fatal close open heal open pd
}

test_failures_have_their_errnos() {
	acts 'EINVAL, EINVAL, EINVAL' inject:port-dwon inject inject:port-down,dev=shadow1
	expect_match err "shadownic_inject: .*'port-dwon'; the nearest is 'port-down'"
	acts 'ENOENT, ENOENT, ENOENT, fired 0' open inject:qp-fatal inject:kill,exe=other heal:x fired:x
}

test_live_rules_are_limited_but_healed_ones_are_not() {
	local rule=verb-fail,verb=ibv_alloc_pd
	expect_status 0 shadownic run -- actor open repeat:1001:inject:$rule
	[[ $(grep -cx 0 out) == 1000 && $(tail -n 1 out) == E2BIG ]]
	expect_status 0 shadownic run -- actor open repeat:1500:inject:$rule+pd+heal
	[[ $(grep -c ENOMEM out) == 1500 ]]
}
