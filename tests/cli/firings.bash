# What `run` says about rules, and what it leaves in the fabric folder.

first=verb-fail,verb=ibv_alloc_pd,every=1
second=verb-fail,verb=ibv_create_cq,every=1
preloaded=(env "LD_PRELOAD=$TEST_BUILD/lib/libshadownic.so")

test_rule_that_never_fired_turns_success_into_125() {
	expect_refusal "$first never fired" shadownic run --fault $first -- true
	expect_refusal "$first never fired" env SHADOWNIC_FAULT=$first shadownic run -- true
	expect_status 125 shadownic run --fault $first --fault $second -- actor open pd
	expect_match err "$first fired 1 time in all"
	expect_match err "$second never fired"
}

test_failure_of_the_program_is_kept() {
	expect_status 3 shadownic run --fault $first -- sh -c 'exit 3'
	expect_match err 'never fired'
}

test_optional_rule_need_not_fire() {
	expect_status 0 shadownic run --fault $first,optional=yes -- true
	expect_text err "shadownic: $first,optional=yes never fired"
}

test_first_firing_is_announced_and_all_are_totalled() {
	expect_status 0 shadownic run --fault $first -- sh -c 'actor open pd pd; actor open pd'
	sed -i 's/pid [0-9]*/pid N/' err
	expect_text err "shadownic: $first fired on shadow0 in actor (pid N)
shadownic: $first fired 3 times in all"
}

test_firing_is_announced_once_without_a_run() {
	expect_status 0 "${preloaded[@]}" SHADOWNIC_FAULT=$first actor open pd pd
	[[ $(grep -c "$first fired on shadow0" err) == 1 ]]
}

test_firing_outlives_its_process() {
	expect_status 137 shadownic run --fault $first -- actor open pd raise:9
	expect_match err "$first fired 1 time in all"
}

# The line would take stderr past the limit on a file's size, so SIGXFSZ kills its writer.
test_run_logs_a_firing_whose_process_died_before_logging_it() {
	truncate -s 1G full
	expect_status 153 shadownic run --fault $first -- \
		bash -c 'ulimit -c 0 -f 1000000 && exec actor open pd 2>>full'
	rm full
	expect_match err "$first fired in a process that ended before it could say so"
	expect_match err "$first fired 1 time in all"
}

test_nested_runs_each_check_their_own_rules() {
	local inner=(shadownic run --fabric other --fault "$second" --)
	expect_status 0 shadownic run --fault $first -- "${inner[@]}" actor open pd cq
	[[ $(grep -c 'fired 1 time in all' err) == 2 ]]
	expect_status 0 shadownic run --fault $first -- sh -c 'shadownic run -- true && actor open pd'
	expect_status 125 shadownic run --fault $first -- "${inner[@]}" actor open pd
	expect_match err "$second never fired"
}

test_nesting_has_a_limit() {
	local nest=()
	while ((${#nest[@]} < 16 * 5)); do
		nest+=(shadownic run --fault "$first" --)
	done
	expect_status 0 "${nest[@]}" actor open pd
	expect_status 125 "${nest[@]}" shadownic run --fault $first -- actor open pd
	expect_match err 'more than 16 runs'
}

test_parallel_runs_do_not_share_counts() {
	mkfifo go
	shadownic run --fault $first -- sh -c 'actor open pd; touch fired; read -r _ <go' 2>other &
	eventually test -e fired
	expect_refusal 'never fired' shadownic run --fault $first -- true
	echo >go
	wait $!
	expect_match other 'fired 1 time in all'
}

test_run_stats_are_removed_even_after_run_is_killed() {
	local start=(shadownic run --fabric ./fabric --fault "$first" --)
	"${start[@]}" sh -c 'touch started; exec sleep 600' &
	eventually test -e started
	expect_status 0 "${start[@]}" actor open pd
	[[ $(find fabric -name 'run-*' | wc -l) == 1 ]]
	kill -KILL $!
	wait $! || true
	touch fabric/run-by-someone-else
	expect_status 0 "${start[@]}" actor open pd
	expect_output fabric/run-by-someone-else find fabric -name 'run-*' -o -name 'process-*'
}
