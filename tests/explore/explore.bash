# explore's options, output and files.
# shellcheck disable=SC2154 # tests/shell-test sets $tests
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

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
	expect_refusal '--wrong-exit' shadownic explore --wrong-exit 0 -- true
	expect_refusal '--wrong-exit' shadownic explore --wrong-exit 9-3 -- true
	expect_refusal '--wrong-output' shadownic explore --wrong-output '(' -- true
	expect_refusal '--shard' shadownic explore --shard 3/2 -- true
	expect_refusal '--replay' shadownic explore --replay qp-fatl -- true
	expect_refusal 'cannot write' shadownic explore --state no/such/file -- true
	expect_refusal 'not a regular file' shadownic explore --state . -- true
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
	try 1 -- quirk hang
	mv result.json earlier.json
	try 0 --known earlier.json -- quirk hang
	printf '\xef\xbb\xbf# accepted\r\n\r\n  %s  # why\r\nleak-00000000\r\n' \
		"$(jq -r '.findings[0].id | ascii_upcase' earlier.json)" >known
	try 0 --known known -- quirk hang
	result_is '[true,["leak-00000000"]]' '[.findings[0].known, .known_not_found]'
}

test_a_known_file_with_cr_line_ends_is_read() {
	printf '# accepted\rhang-1a2b3c4d\rwrong-1a2b3c4d-5e6f7a\r' >known
	try 0 --known known -- quirk
	result_is '["hang-1a2b3c4d","wrong-1a2b3c4d-5e6f7a"]' .known_not_found
}

# Each field of the sample is still there, with a value of the same type.
test_the_json_of_the_first_release_keeps_its_fields_and_is_still_accepted() {
	local sample=$tests/explore/samples/version-1.json
	PATH=$examples:$PATH explore 0 --site post_send --known "$sample" -- \
		sh -c 'unacked_event && stale_completion && leaky_reconnect'
	result_is '[3,[]]' '[(.findings | map(select(.known)) | length), .known_not_found]'
	# shellcheck disable=SC2016 # for jq
	expect_output '[]' jq -c --slurpfile old "$sample" '
		def fields: [paths as $path | [($path | map(strings)), (getpath($path) | type)]] | unique;
		($old[0] | fields) - fields' result.json
}

# shellcheck disable=SC2016 # for the inner shell
test_a_replay_line_keeps_bytes_that_are_not_utf_8() {
	local name=$'caf\351 \'s'
	try 1 --pedantic --junit junit.xml -- sh -c 'printf %s "$0" >got; exec quirk abort' "$name"
	rm got
	expect_status 134 sh -c "$(jq -r '.findings[0].replay' result.json)"
	expect_text got "$name"
	python3 -c 'import xml.etree.ElementTree as tree; tree.parse("junit.xml")'
}

test_a_process_whose_arguments_vary_is_not_taken_for_a_peer() {
	# shellcheck disable=SC2016 # for the test's shell
	explore 1 --timeout 150ms --site exchange_all -- sh -c 'exec quirk hang "/tmp/run.$$"'
	expect_match text 'Struck:'
	expect_status 1 grep 'in the peer' text
}

test_a_cpp_name_is_short_in_the_headline() {
	cat >program.cc <<-'END'
		#include <infiniband/verbs.h>
		#include <stdlib.h>
		#include <mutex>
		extern "C" {
		#include "common.h"
		}
		namespace net::rdma {
		template <class T> struct Queue { static void drain(T) { std::mutex m; m.lock(); std::lock_guard g(m); } };
		}
		int main() {
			struct pair pair;
			if (pair_open(&pair) || pair_exchange(&pair))
				net::rdma::Queue<net::rdma::Queue<int>>::drain({});
		}
	END
	cc -c "$tests/../examples/common.c"
	c++ -g -I "$tests/../examples" -o program program.cc common.o -libverbs
	try 1 -- ./program
	expect_match text '^hang-.* in lock_guard::lock_guard, called from Queue::drain \(program.cc:8\)'
	expect_match text '^    net::rdma::Queue<net::rdma::Queue<int> ?>::drain \('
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
		"shadownic explore --budget 2s -- $examples/endless_poll_fixed" screen >/dev/null
	expect_match screen $'\r.*\\[.*\\].* left'
}

test_colour_is_for_a_terminal_that_wants_it() {
	local command='shadownic explore --timeout 100ms --replay qp-fatal -- quirk hang'
	TERM=xterm NO_COLOR='' script --quiet --command "$command" screen >/dev/null
	expect_match screen $'\e\\[1;31mhang-'
	TERM=xterm NO_COLOR=1 script --quiet --command "$command" screen >/dev/null
	expect_match screen '^hang-|Khang-'
	! grep -q $'\e\\[1;31m' screen || fail "NO_COLOR is ignored"
}

# tests/install runs the demo too, from each package.
test_long_the_demo() {
	expect_status 0 shadownic demo
	expect_match out 'Gb/s'
	expect_match out '^hang-'
}

# The guide's commands are its indented lines that start with a $. None may fail.
# follow_the_guide [OPTION]...: they are added to each exploration.
follow_the_guide() {
	mkdir examples
	cp -r "$tests"/../examples/* examples
	sed -n 's/^    \$ //p' "$tests/../docs/guide.md" | sed "/^shadownic explore /s/ -- / $*&/" >commands
	(($(wc -l <commands) >= 8))
	expect_status 0 bash -ex commands
	expect_match explore.xml '<testsuite .*failures="0"'
}

test_the_guide() { follow_the_guide --kinds cqe-error --site post_send --timeout 300ms; }
test_long_the_guide() { follow_the_guide; }
