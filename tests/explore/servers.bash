# Servers, as --server starts them and as a script does.
# shellcheck disable=SC2154,SC2016 # tests/shell-test sets $tests; $ is for the inner shells
# shellcheck source=tests/explore/support.sh
source "$tests/explore/support.sh"

no_qp=verb-fail,verb=rdma_create_qp,argv=listen

# with_script QUIRK: a script that starts the server, runs its client and stops the server.
with_script() {
	echo "rm -f ready; quirky_server listen $1 >ready & until [ -s ready ]; do kill -0 \$! || exit; sleep 0.01; done
		quirky_server call; status=\$?; kill \$!; wait; exit \$status"
}

test_a_hang_is_found_in_a_server_that_a_script_stops() {
	rule=$no_qp try 0 -- sh -c "$(with_script '')"
	rule=$no_qp try 1 -- sh -c "$(with_script wedge)"
	result_is '["hang","take_client"]' '.findings[] | [.type, .at.function]'
}

test_a_server_that_was_never_told_has_not_leaked() {
	rule=port-down,argv=call try 0 -- sh -c "$(with_script '')"
	result_is 2 .totals.survived
}

test_a_server_that_is_told_only_as_it_stops_has_not_leaked() {
	rule='port-down,argv=call;verb-fail,verb=ibv_query_port,argv=listen' \
		try 0 -- sh -c "$(with_script query)"
	result_is 2 .totals.survived
}

test_a_correct_server_on_rdma_cm_passes() {
	kinds=verb-fail,cm-reject explore 0 --site take_client --server 'quirky_server listen' -- quirky_server call
	result_is true '.tried > 0 and .totals.survived == .tried'
}

test_a_server_is_not_stopped_before_it_has_dropped_its_last_client() {
	rule=$no_qp try 0 --timeout 1s --server 'quirky_server listen linger' -- \
		sh -c 'quirky_server call && sleep 0.1'
	result_is '["survived"]' '[.runs[].verdict] | unique'
}

test_a_server_that_hangs_is_found_and_its_replay_starts_it() {
	rule=$no_qp try 1 --server 'quirky_server listen wedge' -- quirky_server call
	result_is '["hang","take_client"]' '.findings[] | [.type, .at.function]'
	expect_status 1 sh -c "$(jq -r '.findings[0].replay' result.json)"
	expect_match out '^hang-.*take_client'
}

test_a_server_that_no_longer_serves_is_found() {
	rule=$no_qp try 1 --server 'quirky_server listen refuse' -- quirky_server call
	result_is outage '.findings[].type'
}

test_the_example_server_on_tcp() {
	local kinds=cqe-error,port-down
	explore 1 --site post_send --server "$examples/echo_buggy serve" -- "$examples/echo_buggy" call
	result_is '["outage"]' '[.findings[].type] | unique'
	explore 0 --site post_send --server "$examples/echo_correct serve" -- "$examples/echo_correct" call
}

test_each_server_listens_before_the_next_starts() {
	rule=qp-fatal,exe=echo_correct try 0 --timeout 1s --server 'sleep 0.1; exec quirky_server listen' \
		--server "quirky_server call && exec $examples/echo_correct serve" -- "$examples/echo_correct" call
}

test_a_server_that_takes_one_client_is_tested_once() {
	rule=cqe-error,status=retry-exceeded,argv=127 try 0 --timeout 500ms \
		--server 'ibv_rc_pingpong -g 0 -e -n 1 -r 2' -- ibv_rc_pingpong -g 0 -e -n 1 -r 2 127.0.0.1
	expect_match err 'pass only one test'
}

test_a_server_that_never_listens_is_an_error() {
	try 2 --server 'echo no such port; exit 1' -- true
	expect_match err 'ends before it listens'
	expect_match err 'no such port'
	try 2 --server 'sleep 100' -- true
	expect_match err 'does not listen'
}
