# A pass of explore means that something was tested, and that no bug was hidden.
# shellcheck disable=SC2154,SC2016 # tests/shell-test sets $tests; $ is for the inner shells
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

test_a_run_is_asked_to_end_before_it_is_killed() {
	try 1 -- sh -c 'mkdir lock || exit; trap "rmdir lock" EXIT; trap "exit 1" TERM; quirk hang'
	result_is '["hang",2]' '[.findings[].type, .tried]'
}

test_a_lock_that_a_run_left_stops_the_exploration_and_is_named() {
	explore 2 --timeout 150ms -- sh -c 'mkdir lock && quirk && rmdir lock'
	result_is true ".error.cause | test(\"now exits with status 1.* left 'lock'\")"
	result_is false .passed
}

test_a_command_that_takes_another_path_stops_the_exploration() {
	explore 2 -- sh -c '[ -e failed ] && exec quirk no-traffic; quirk || touch failed'
	result_is true '.error.cause | test("another path")'
}

test_nothing_tried_is_no_pass() {
	explore 2 --site no_such_function -- quirk
	result_is true '.error.cause | test("nothing was tried")'
	rule=qp-fatal,after=1000 try 2 --junit junit.xml -- quirk
	result_is '[0,2]' '[.tried, .planned]'
	expect_match junit.xml '<error message="nothing was tried'
}

test_each_form_of_the_result_says_how_much_was_tried() {
	explore 0 --site post_send --junit junit.xml -- quirk
	expect_match text '^Tried 6 of 6 runs \(100%\)'
	expect_match junit.xml '<property name="tried" value="6"/>'
	result_is '[6,6,[1]]' '[.tried, .planned, ([.runs[].exit_status] | unique)]'
}

test_a_run_inherits_no_descriptor_of_ours() {
	explore 1 --site post_send --pedantic -- \
		sh -c 'ls /proc/self/fd | xargs >>descriptors; exec quirk abort' 9</dev/null
	expect_output "$(sh -c 'ls /proc/self/fd | xargs' 9</dev/null)" sort -u descriptors
}

test_a_site_does_not_depend_on_an_argument_that_varies() {
	explore 1 --site post_send --pedantic -- sh -c 'exec quirk abort "$(echo $$ | tr 0-9 a-j)"'
	result_is 0 '.totals["not-fired"]'
	expect_status 134 sh -c "$(jq -r '.findings[0].replay' result.json)"
}

test_a_failure_under_strict_alone_is_a_finding() {
	try 1 -- sh -c 'quirk && [ -z "$SHADOWNIC_STRICT" ]'
	result_is '["failure",null,true]' '.findings[] | [.type, .fault, .strict_only]'
	try 1 -- quirk abort-if-strict
	result_is '["crash",null,true]' '.findings[] | [.type, .fault, .strict_only]'
	try 1 -- quirk hang-if-strict
	result_is '["hang",null,true]' '.findings[] | [.type, .fault, .strict_only]'
}

test_a_stall_before_the_fault_fires_is_a_finding() {
	try 1 -- quirk hang-before-fault
	result_is '["hang",null]' '.findings[] | [.type, .fault]'
}

# Only the confirmation sleeps, until the budget has run out.
test_a_suspicion_is_confirmed_after_the_budget() {
	try 1 --pedantic --budget 2s --timeout 1s -- sh -c \
		'[ -n "$SHADOWNIC_FAULT" ] && ! mkdir suspected && sleep 2; exec quirk abort'
	result_is '["budget","crash"]' '[.stopped_by, .findings[].type]'
}

test_a_crash_that_moves_when_it_is_replayed_is_a_finding() {
	try 1 -- quirk crash-here-or-there
	result_is '[["crash_here_or_there",2]]' '[.findings[] | [.at.function, .runs]]'
	result_is true '.notes[0].cause | test("crash_the_first_time.*failed elsewhere")'
}

test_a_hang_is_found_behind_timeout() {
	try 1 --timeout 10s -- timeout 1 quirk hang
	result_is hang '.findings[].at.function'
}

test_a_hang_is_found_behind_a_timeout_that_kills() {
	try 1 --timeout 10s -- timeout -s KILL 1 quirk hang
	result_is hang '.findings[].at.function'
}

test_a_loop_of_timed_waits_is_a_hang() { try 1 -- quirk sleep-for-ever; }

test_a_wrong_result_is_a_finding() {
	local test='quirk || { echo "DATA LOSS in block 7"; exit 3; }'
	try 0 --wrong-exit 4-9 --wrong-output 'fired|^LOSS' -- sh -c "$test"
	try 1 --wrong-exit 2,3 -- sh -c "$test"
	result_is '["wrong",3,"next_completion"]' '.findings[] | [.type, .exit_status, .at.function]'
	expect_match text '^    DATA LOSS in block 7'
	try 1 --wrong-output 'LOSS in block [0-9]$' -- sh -c "$test"
	try 1 --wrong-output . -- sh -c 'quirk; echo always'
	result_is '["wrong",null]' '.findings[] | [.type, .fault]'
}

test_carrying_on_with_a_dead_qp_is_a_finding() {
	explore 1 --site post_send -- quirk ignore-errors
	result_is ignored '.findings[].type'
}

test_an_abort_over_the_program_s_own_mistake_is_a_finding() {
	try 1 -- quirk abort-over-own-mistake
	result_is true '.findings[0].cause | test("caused itself")'
}

test_two_bugs_in_one_event_loop_have_two_ids() {
	local first group
	explore 1 --timeout 150ms --site handle_get -- quirk event-loop
	first=$(jq -r '.findings[].id' result.json)
	group=${first%-*}
	echo "$first" >known
	explore 1 --timeout 150ms --site handle_put --known known -- quirk event-loop
	result_is true ".findings[] | .id | startswith(\"$group-\")"
	echo "$group" >known
	try 0 --known known -- quirk event-loop
	expect_match text "list $first\\.$"
}

test_the_thread_that_is_stuck_is_blamed() {
	try 1 -- quirk worker
	result_is work '.findings[].at.function'
}

test_hangs_in_python_have_its_frames_and_their_own_ids() {
	local name rule=verb-fail,verb=ibv_alloc_pd
	for name in upload heartbeat; do
		cat >$name.py <<-END
			import threading
			from pyverbs.device import Context
			from pyverbs.pd import PD
			def $name():
			    try:
			        PD(Context(name="shadow0"))
			    except Exception:
			        threading.Event().wait()
			$name()
		END
	done
	try 1 --timeout 400ms -- /usr/bin/python3 upload.py
	result_is '["upload","upload.py",8]' '.findings[].at | [.function, .file, .line]'
	mv result.json known.json
	try 1 --timeout 400ms --known known.json -- /usr/bin/python3 heartbeat.py
}

test_recovery_code_gets_a_second_fault() {
	kinds=cqe-error,verb-fail explore 1 --site quirk.c -- quirk recover-carelessly
	result_is recover_carelessly '.findings[].at.function'
	expect_match text 'Replay: .*--fault cqe-error.* --fault verb-fail,verb=ibv_alloc_pd'
	expect_status 139 sh -c "$(jq -r '.findings[0].replay' result.json)"
}

test_a_second_fault_that_changes_nothing_gives_no_second_finding() {
	kinds=verb-fail explore 1 --timeout 150ms --site quirk.c -- quirk tell-peer-and-idle
	result_is true 'any(.runs[]; .verdict == "finding" and (.fault | contains(";")))'
	result_is true 'all(.findings[]; .fault | contains(";") | not)'
}

test_a_first_run_that_fails_is_no_pass_although_the_next_passes() {
	try 2 -- sh -c 'quirk; test -e ran || { touch ran; exit 5; }'
	expect_match err 'at first, and then passes'
	expect_match err 'cannot explore: with no fault, the command exits with status 5'
}

test_a_failure_under_one_seed_is_a_finding_that_replays_with_it() {
	# shellcheck disable=SC2016 # for the test's shell
	expect_status 1 shadownic explore --timeout 300ms --shard 3/64 --json result.json -- \
		sh -c 'quirk && test "$SHADOWNIC_SEED" != 2'
	result_is true '.findings[0].replay | test("--strict .*--seed 2 ")'
}

test_failing_after_a_broken_connection_is_a_finding_only_if_it_must_recover() {
	try 0 -- quirk
	try 1 --must-recover -- quirk
	result_is true '.findings[0].cause | test("although the fault has healed")'
}

test_a_failure_with_a_second_device_is_a_finding_that_replays_with_it() {
	local options=(--timeout 300ms --shard 1/64 --json result.json)
	local test=(sh -c 'quirk && ! ibv_devices | grep shadow1')
	expect_status 1 shadownic explore "${options[@]}" -- "${test[@]}"
	result_is true '.findings[0].cause | test("on a host with two devices")'
	expect_status 1 sh -c "$(jq -r '.findings[0].replay' result.json)"
	# This shard may then have nothing to try.
	shadownic explore "${options[@]}" --devices 1 -- "${test[@]}" || (($? == 2))
	result_is false 'any(.runs[]; .devices)'
}

test_a_hang_that_its_first_replay_misses_is_still_a_finding() {
	# shellcheck disable=SC2016 # for the test's shell
	local script='test -z "$SHADOWNIC_FAULT" || echo >>runs
		case $(wc -l <runs) in 1 | 3) quirk hang ;; *) quirk ;; esac'
	touch runs
	try 1 --timeout 500ms -- sh -c "$script"
	result_is '["hang"]' '[.findings[].type]'
}
