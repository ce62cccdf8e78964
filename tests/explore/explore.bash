# explore's verdicts, options and files.
# shellcheck disable=SC2154 # tests/shell-test sets $tests

examples=$TEST_BUILD/lib/shadownic

# explore STATUS [OPTION]... -- COMMAND...: with one kind of fault, to be quick.
explore() {
	expect_status "$1" shadownic explore --timeout 300ms --kinds qp-fatal --json result.json "${@:2}"
	cp out text
}

result_is() { expect_output "$1" jq -cr "$2" result.json; }

test_a_command_that_fails_or_uses_no_device_is_not_explored() {
	explore 2 -- sh -c 'echo the reason; exit 3'
	grep -q 'the reason' out err
	explore 2 -- true
	result_is true '.error.cause | test("device")'
}

test_bad_options_are_refused() {
	expect_refusal 'no program' shadownic explore
	expect_refusal '--timeout' shadownic explore --timeout soon -- true
	expect_refusal "nearest is 'qp-fatal'" shadownic explore --kinds qp-fatl -- true
	expect_refusal '--jobs' shadownic explore --jobs 0 -- true
	expect_refusal 'cannot write' shadownic explore --junit no/such/file -- true
	echo nonsense >known
	expect_refusal 'known:1' shadownic explore --known known -- true
}

test_a_loop_is_three_places_however_long() {
	explore 0 -- "$examples/endless_poll_fixed" 3
	local few
	few=$(jq .places result.json)
	explore 0 --timeout 10s -- "$examples/endless_poll_fixed" 300
	result_is "$few" .places
}

test_an_abort_is_a_note_unless_pedantic() {
	explore 0 -- quirk abort
	result_is true '.notes[0].cause | test("SIGABRT.*straight after the error")'
	explore 1 --pedantic -- quirk abort
	result_is crash '.findings[].type'
}

test_an_abort_on_reading_an_old_event_is_a_note_too() {
	explore 0 -- quirk abort-on-event
	result_is true '.notes[0].cause | test("SIGABRT.*straight after the error")'
}

test_a_signal_from_another_process_is_no_crash() { explore 0 --pedantic -- quirk killed; }

test_a_slow_ending_is_no_hang() { explore 0 -- quirk slow; }

test_a_sanitizer_s_report_is_a_crash() {
	explore 1 --timeout 3s -- quirk_sanitized overrun
	result_is true '.findings[0].cause | test("heap-buffer-overflow")'
}

test_a_finding_has_a_stable_id_its_lines_and_a_replay_that_works() {
	local id
	cp "$examples/stale_completion" "it's <odd>"
	explore 1 --junit junit.xml -- "./it's <odd>" 4 'a&b'
	id=$(jq -r '.findings[0].id' result.json)
	expect_match text 'stale_completion\.c:[0-9]+'
	expect_status 139 sh -c "$(jq -r '.findings[0].replay' result.json)"
	expect_output 1 python3 -c 'import xml.etree.ElementTree as tree
print(len(tree.parse("junit.xml").findall(".//failure")))'
	explore 1 --kinds cqe-error -- "./it's <odd>"
	result_is "$id" '.findings[].id'
}

test_known_findings_pass() {
	explore 1 -- quirk hang
	mv result.json earlier.json
	explore 0 --known earlier.json -- quirk hang
	printf '\xef\xbb\xbf# accepted\r\n\r\n  %s  # why\r\nleak-00000000\r\n' \
		"$(jq -r '.findings[0].id | ascii_upcase' earlier.json)" >known
	explore 0 --known known -- quirk hang
	result_is '[true,["leak-00000000"]]' '[.findings[0].known, .known_not_found]'
}

test_only_the_judged_program_counts() {
	local both="$examples/endless_poll_fixed; quirk hang"
	explore 0 --judge endless_poll_fixed -- sh -c "$both"
	explore 1 --judge quirk -- sh -c "$both"
}

# shellcheck disable=SC2016 # for the inner shell
test_a_process_that_was_never_told_is_only_waiting() {
	expect_status 0 shadownic explore --timeout 300ms --kinds partition --jobs 4 --json result.json \
		-- bash -c 'ibv_rc_pingpong -g 0 -e -n 1 -r 2 &
		until [[ $(ss -Hltn) ]]; do sleep 0.01; done
		ibv_rc_pingpong -g 0 -e -n 1 -r 2 127.0.0.1 && wait $!'
	result_is true '.waiting[0].cause | test("silent peer")'
}

test_the_budget_says_what_is_left() {
	expect_status 0 shadownic explore --budget 2s --timeout 10s --json result.json -- \
		sh -c 'quirk && sleep 0.2'
	expect_match out 'Stopped by the budget, with [0-9]+ runs untried: '
	result_is budget .stopped_by
}

test_an_interrupt_reports_and_leaves_no_process() {
	shadownic explore --timeout 300ms --json result.json -- \
		sh -c 'setsid sleep 1000 & quirk hang; sleep 0.1' >text 2>progress &
	eventually grep -q 'found hang' progress
	kill -INT $!
	expect_status 1 wait $!
	result_is '["interrupt",1]' '[.stopped_by, (.findings | length)]'
	expect_match text '^hang-'
	! grep -qsxE 'quirk|sleep' /proc/[0-9]*/comm || fail "a process is left"
}

test_a_terminal_gets_a_bar() {
	TERM=xterm script --quiet --return --command \
		"shadownic explore -- $examples/endless_poll_fixed" screen >/dev/null
	expect_match screen $'\r.*\\[.*\\].* left'
}

test_colour_is_for_a_terminal_that_wants_it() {
	local command='shadownic explore --timeout 300ms --kinds qp-fatal -- quirk hang'
	TERM=xterm NO_COLOR='' script --quiet --command "$command" screen >/dev/null
	expect_match screen $'\e\\[1;31mhang-'
	TERM=xterm NO_COLOR=1 script --quiet --command "$command" screen >/dev/null
	expect_match screen '^hang-|Khang-'
	! grep -q $'\e\\[1;31m' screen || fail "NO_COLOR is ignored"
}

test_the_demo() {
	expect_status 0 shadownic demo
	expect_match out 'Gb/s'
	expect_match out '^hang-'
}

# The guide's commands are its indented lines that start with a $. None may fail.
test_the_guide() {
	mkdir examples
	cp "$tests"/../examples/* examples
	sed -n 's/^    \$ //p' "$tests/../docs/guide.md" >commands
	(($(wc -l <commands) >= 8))
	expect_status 0 bash -ex commands
	expect_match explore.xml '<testsuite .*failures="0"'
}
