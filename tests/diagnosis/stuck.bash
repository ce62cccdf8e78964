# Each hang is explained: as it happens, by `status`, and in the report of the killed program.
# shellcheck disable=SC2154 # tests/shell-test sets $run

status_says() { [[ $(shadownic status) =~ $1 ]]; }

hangs() {
	"${run[@]}" --explain --report report.json -- mistake "$1" >out 2>live &
	eventually grep -qE "$2" live
	eventually status_says "$2"
	kill $!
	wait $! || true
	expect_match report.json "$2"
}

test_destroy_with_an_event_unacknowledged() {
	hangs never-acknowledge 'waits in ibv_destroy_cq for 1 event that was never acknowledged'
	expect_match live "thread $(sed -n 's/^thread=//p' out) waits"
}

test_destroy_with_a_cm_event_unacknowledged() {
	hangs never-acknowledge-cm-event 'waits in rdma_destroy_id for 1 event'
}

test_polling_for_nothing() { hangs poll-for-nothing 'polling CQ 1, on which nothing is outstanding'; }
test_polling_for_an_unsignaled_send() { hangs poll-for-unsignaled 'but 1 unsignaled send'; }
test_sleeping_unarmed() { hangs forget-to-rearm 'CQ 1 is not armed'; }
test_sleeping_for_nothing() { hangs sleep-for-nothing 'for CQ 1, on which nothing is outstanding'; }
test_sleeping_for_the_peer() { hangs sleep-for-the-peer '1 receive wait for a peer'; }
test_retrying() { hangs send-with-no-receive 'has retried for .* its peer has no receive posted'; }

test_an_idle_cq_in_a_busy_program_is_no_hang() {
	expect_status 0 "${run[@]}" --explain -- mistake recover-and-keep-busy
	expect_text err ""
}
