# What a correct program may do after a fault is no finding.
# shellcheck disable=SC2154,SC2016 # tests/shell-test sets $tests; $ is for the inner shells
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

test_an_abort_is_a_note_unless_pedantic() {
	try 0 -- quirk abort
	result_is true '.notes[0].cause | test("SIGABRT.*straight after the error")'
	try 1 --pedantic -- quirk abort
	result_is crash '.findings[].type'
}

test_an_abort_on_reading_an_old_event_is_a_note_too() {
	try 0 -- quirk abort-on-event
	result_is true 'any(.notes[].cause; test("SIGABRT.*straight after the error"))'
}

test_an_abort_is_a_note_although_another_thread_went_on() {
	try 0 -- quirk abort-beside-thread
	result_is true '.notes[0].cause | test("straight after the error")'
}

test_an_abort_is_a_note_although_the_qp_was_queried_first() {
	try 0 -- quirk query-and-abort
	result_is true '.notes[0].cause | test("straight after the error")'
}

test_an_abort_is_a_note_although_a_message_was_freed_first() {
	try 0 -- quirk free-and-abort
	result_is true '.notes[0].cause | test("straight after the error")'
	try 1 -- quirk close-and-abort
}

test_a_crash_that_is_seen_once_does_not_count_beside_one_that_repeats() {
	try 1 -- sh -c 'quirk close-and-abort; quirk crash-the-second-time'
	result_is '["close_and_abort"]' '[.findings[].at.function]'
	test -d crashed
}

test_a_stuck_thread_has_one_id_wherever_the_others_wait() {
	try 1 -- quirk worker
	cp result.json known.json
	try 0 --known known.json -- quirk worker-elsewhere
	echo hang-aa877533 >known # its id in 0.1.0, after wait_for_worker
	try 0 --known known -- quirk worker
	result_is '[]' .known_not_found
}

test_a_long_loop_is_not_named_after_a_function_that_it_calls() {
	try 1 -- quirk long-loop
	result_is '[["spin_in_a_long_loop"],[]]' '[[.findings[].at.function], .notes]'
}

test_a_polling_loop_has_one_id_however_deep_its_handler_recurses() {
	explore 1 --timeout 150ms --site handle_nested -- quirk polling-loop
	result_is '[[3],[]]' '[[.findings[].id | split("-") | length], .notes]'
}

test_a_signal_from_another_process_is_no_crash() { try 0 --pedantic -- quirk killed; }

test_a_signal_that_is_handled_is_no_crash() { try 0 --pedantic -- quirk handle-signal; }

test_tracing_does_not_interrupt_epoll_wait() { try 0 -- quirk epoll; }

# survives [OPTION]... -- COMMAND...
survives() {
	try 0 "$@"
	result_is '[2,[]]' '[.totals.survived, .notes]'
}

test_a_slow_ending_is_no_hang() { survives --timeout 300ms -- quirk slow; }

test_a_sleep_is_no_hang() { survives -- quirk sleep; }

test_a_wait_for_a_timer_is_no_hang() { survives -- quirk timer; }

test_polling_until_a_deadline_is_no_hang() { survives -- quirk poll-until-deadline; }

test_a_run_that_ends_while_it_is_inspected_is_not_stuck() {
	for stops in 1 20 200; do
		STOPS=$stops survives -- quirk poll-until-inspected
	done
}

test_a_timed_wait_beside_a_thread_that_polls_is_no_hang() { survives -- quirk wait-beside-poller; }

test_a_deadline_that_is_far_off_is_a_note() {
	try 0 -- quirk sleep-for-minutes
	result_is true '.notes[0].cause | test("ends within 600 s.*--timeout")'
}

test_a_program_that_keeps_reconnecting_is_judged_after_healing() {
	local rule=device-fatal
	survives -- quirk reconnect
	kinds=device-fatal explore 1 --timeout 150ms --site post_send -- quirk retry-on-old-context
	result_is true '.findings[0] | (.cause | test("healed")) and (.replay | test(",for=[0-9]+ms"))'
}

test_every_run_gets_the_same_input() {
	local test='cat >>inputs; quirk'
	echo 'from a pipe' | try 0 -- sh -c "$test"
	expect_output '      4 from a pipe' uniq -c inputs
	rm inputs
	printf 'skipped\nfrom a file\n' >file
	{ read -r && try 0 -- sh -c "$test"; } <file
	expect_output '      4 from a file' uniq -c inputs
}

test_check_sums_up_the_objects_left_at_exit() {
	expect_status 0 shadownic run --check -- quirk free-nothing
	expect_match err 'left at exit: .*a PD.* 2 QPs'
	expect_match err 'found 1 misuse$'
}

test_giving_up_before_the_fault_has_healed_is_no_failure_to_recover() {
	rule=port-down,for=5s try 0 --must-recover --timeout 2s -- quirk
	result_is '[1]' '[.runs[].exit_status] | unique'
}

test_a_call_that_frees_is_not_made_to_fail() {
	kinds=verb-fail explore 0 --site insist_on_freeing -- quirk insist-on-freeing
	result_is '["ibv_alloc_dm"]' '[.runs[].fault | scan("ibv_[a-z]+_dm")] | unique'
}
