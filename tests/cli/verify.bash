# `verify`, as the last step of a job that used `env` or daemons.

refusal=verb-fail,verb=ibv_alloc_pd

# step COMMAND...: with the variables that `env` has left in the file `job`.
step() {
	local variables
	mapfile -t variables <job
	env "${variables[@]}" "$@"
}

test_rules_of_a_job_must_all_fire() {
	shadownic env --format plain --fault $refusal --fault kill,optional=yes >job
	expect_status 125 step shadownic verify
	expect_match err "$refusal never fired"
	expect_status 0 step actor open pd
	expect_status 0 step shadownic run -- actor open pd
	expect_status 0 step shadownic verify
	expect_match err "$refusal fired 2 times in all"
}

test_next_job_starts_from_nothing() {
	shadownic env --format plain --fault $refusal >job
	expect_status 0 step actor open pd
	expect_status 0 step shadownic verify
	shadownic env --format plain --fault $refusal >job
	expect_refusal 'never fired' step shadownic verify
}

test_job_on_another_fabric_is_its_own() {
	shadownic env --format plain --fabric other --fault $refusal >job
	expect_status 0 shadownic verify
	expect_match err 'no rule to verify'
	expect_refusal 'never fired' shadownic verify --fabric other
}

test_report_of_a_job_has_the_processes_that_died() {
	shadownic env --format plain --fault kill --report report.json --require-traffic >job
	expect_status 0 step actor open
	expect_status 125 step shadownic verify
	expect_match err 'no work request was posted'
	expect_status 137 step actor open qp recv:2 send poll
	expect_status 0 step shadownic verify
	expect_output '[true,null,[0,null,0],[null,9,2]]' jq -c \
		'[.passed, .command, (.processes[] | [.exit_status, .signal, .receives.posted])]' report.json
}

test_daemon_may_fire_after_its_run_has_ended() {
	mkfifo go
	expect_refusal 'never fired' shadownic run --fault $refusal -- \
		sh -c '(read -r _ <go; actor open pd; touch finished) >/dev/null 2>&1 &'
	echo >go
	eventually test -e finished
	expect_status 0 shadownic verify --report report.json
	expect_output '[1,0]' jq -c '[.faults[].firings, .processes[].exit_status]' report.json
}

test_variables_set_by_hand_are_verified_too() {
	printf '%s\n' "LD_PRELOAD=$TEST_BUILD/lib/libshadownic.so" SHADOWNIC_FAULT=$refusal >job
	expect_status 0 step actor open
	expect_refusal 'never fired' shadownic verify
}
